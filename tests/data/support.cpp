#include "data/support.hpp"

#include <zlib.h>

#include <utility>

#include "fp8train/error.hpp"
#include "support/files.hpp"
#include "text/small_tokenizer.hpp"

namespace fp8train {

std::ostream& operator<<(std::ostream& stream, const Example& example) {
  for (std::size_t i = 0; i < example.input_ids.size(); ++i)
    stream << ' ' << example.input_ids[i] << '/' << example.labels[i];
  return stream;
}

namespace test {
namespace {

constexpr std::string_view kTemplate =
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}{{ m.role }}:{{ m.content or '' }}"
    "{% if 'tool_calls' in m %}{{ m.tool_calls | tojson }}{% endif %}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}";

const Tokenizer& tokenizer() {
  static const Tokenizer loaded =
      SmallTokenizer{
          .added_tokens = "[" + added_token("<s>") + "," + added_token("</s>") + "," + added_token("ab") + "," +
                          added_token("<end>") + "]",
          .post_processor = template_processor("[256]", "[]"),
          .files = {{"tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"})"}}}
          .load();
  return loaded;
}

ChatTemplate chat_template() {
  const TempDir folder;
  return ChatTemplate::from_file(folder.write("test.jinja", kTemplate), tokenizer());
}

}  // namespace

DatasetOptions data_options() {
  return {.load_tokenizer = tokenizer, .load_chat_template = chat_template, .vocab_size = 260, .max_length = 200};
}

LoadedDataset load(const std::string& content, const DatasetOptions& options, const std::string& name) {
  const TempDir folder;
  return load_dataset(std::vector{folder.write(name, content)}, options);
}

std::string refusal(const std::string& content, const DatasetOptions& options, const std::string& name) {
  try {
    load(content, options, name);
  } catch (const InputError& error) {
    return error.what();
  }
  return "it loaded";
}

std::string marked(const Example& example, const Tokenizer& tokenizer) {
  std::string text;
  bool is_open = false;
  for (std::size_t i = 0; i < example.input_ids.size(); ++i) {
    if (std::exchange(is_open, example.labels[i] != kNo) != (example.labels[i] != kNo)) text += is_open ? "«" : "»";
    text += tokenizer.bytes_of(example.input_ids[i]);
  }
  return is_open ? text + "»" : text;
}

Examples examples_of(const Dataset& dataset) {
  Examples examples;
  examples.reserve(dataset.example_count());
  for (std::int64_t i = 0; i < dataset.example_count(); ++i) examples.push_back(dataset.example(i));
  return examples;
}

std::string numbered_rows(const std::vector<int>& lengths) {
  std::string text;
  for (std::size_t row = 0; row < lengths.size(); ++row) {
    text += R"({"input_ids": [)";
    for (int i = 0; i < lengths[row]; ++i) text += (i > 0 ? "," : "") + std::to_string(row);
    text += "]}\n";
  }
  return text;
}

std::string gzipped(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace test
}  // namespace fp8train
