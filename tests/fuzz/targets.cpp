#include "fuzz/targets.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "data/mnist.hpp"
#include "data/row.hpp"
#include "engine/checkpoint/manifest.hpp"
#include "fp8train/error.hpp"
#include "hub/data_layout.hpp"
#include "io/pickled_weights.hpp"
#include "io/safetensors.hpp"
#include "support/files.hpp"
#include "text/chat/template.hpp"

namespace fp8train::fuzz {
namespace {

std::filesystem::path as_file(const char* name, std::string_view bytes) {
  static const test::TempDir folder;
  return folder.write(name, bytes);
}

void require(bool promise, const char* what) {
  if (!promise) throw std::logic_error(what);
}

void read_both_ends(const StoredTensor& tensor) {
  std::vector<float> values(std::min<std::int64_t>(tensor.numel, 16));
  for (const std::int64_t first : {std::int64_t{0}, tensor.numel - std::ssize(values)}) {
    tensor.read(first, values);
    if (tensor.shape.size() == 2) tensor.read_transposed(first, values);
  }
}

/// A good file may hold tensors that are not weights, so one refusal must not hide the other tensors.
void read_each(const StoredTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    try {
      read_both_ends(tensor);
    } catch (const InputError& refusal) {
      require(*refusal.what() != 0, "a refusal has a message");
    }
  }
}

void safetensors_target(std::string_view bytes) { read_each(open_safetensors(as_file("model.safetensors", bytes))); }

void pickle_target(std::string_view bytes) { read_each(open_pickled_weights(as_file("pytorch_model.bin", bytes))); }

void jinja_target(std::string_view bytes) {
  static const Tokenizer tokenizer(test::source_path("configs/tiny-gpt2"));
  static const OrderedJson messages = parse_ordered_json(
      R"([{"role": "system", "content": "Be brief."}, {"role": "user", "content": " Añadir 2, 3 "},
          {"role": "assistant", "content": "5", "tool_calls": [{"function": {"name": "add", "arguments": {"a": 2.5}}}]}])",
      "messages");
  static const OrderedJson tools = parse_ordered_json(R"([{"name": "add", "strict": true, "help": null}])", "tools");
  const ChatTemplate chat = ChatTemplate::from_file(as_file("chat_template.jinja", bytes), tokenizer);
  for (const auto& [ids, supervised] : chat.encode({.messages = messages, .tools = &tools}).examples)
    require(ids.size() == supervised.size(), "each id has a mark");
}

/// A tokenizer.json, and after a zero byte a text.
void tokenizer_target(std::string_view bytes) {
  const std::string_view json = bytes.substr(0, bytes.find('\0'));
  const Tokenizer tokenizer(as_file("tokenizer/tokenizer.json", json).parent_path());
  const std::string_view text = bytes.substr(std::min(json.size() + 1, bytes.size()));
  const std::vector<TokenId> ids = tokenizer.encode(text);
  for (const TokenId id : ids) require(id >= 0 && id < tokenizer.vocab_size(), "ids are in the vocabulary");
  tokenizer.decode(ids);
  for (const ByteRange& range : locate_tokens(tokenizer, text).ranges)
    require(range.begin <= range.end && range.end <= text.size(), "tokens lie in the text");
}

/// It reaches the other data files too, since their type is told from their start.
void csv_target(std::string_view bytes) {
  const auto is_header = [](std::span<const std::string> names) { return std::ranges::count(names, "text") > 0; };
  data::RecordReader reader(as_file("rows.csv", bytes), {.is_header = is_header});
  while (const std::optional<data::Record> record = reader.next()) {
    const data::RowPlace place{.file = "rows.csv", .line = record->line};
    if (const auto* cells = std::get_if<data::Cells>(&record->content)) data::Row(*cells, place).text("text");
    if (const auto* json = std::get_if<data::JsonText>(&record->content)) data::Row(*json, place).text("text");
  }
}

void card_target(std::string_view bytes) {
  const std::vector<std::string> files = {"a.csv", "data/train-00000-of-00002.parquet", "en/test/b.json"};
  for (const std::string& file : DataLayout("acme/chats", bytes, files, std::nullopt).files_of("train").files)
    require(std::ranges::count(files, file) == 1, "a split has only the data set's files");
}

void idx_target(std::string_view bytes) {
  const IdxArray array = read_idx(as_file("images", bytes));
  std::uint64_t count = 1;
  for (const std::int64_t length : array.shape) count *= length;
  require(count == array.values.size(), "the values fill the shape");
}

/// The first line is replaced, or hardly any input would pass its checksum.
void manifest_target(std::string_view bytes) {
  checkpoint::parse_manifest(checkpoint::seal_manifest(bytes.substr(bytes.find('\n') + 1)), "manifest.json");
}

}  // namespace

bool Target::accepts(std::string_view bytes) const {
  try {
    read(bytes);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::span<const Target> targets() {
  static constexpr std::array kTargets = {
      Target{"safetensors", safetensors_target}, Target{"pickle", pickle_target}, Target{"jinja", jinja_target},
      Target{"tokenizer", tokenizer_target},     Target{"csv", csv_target},       Target{"idx", idx_target},
      Target{"manifest", manifest_target},       Target{"card", card_target}};
  return kTargets;
}

}  // namespace fp8train::fuzz
