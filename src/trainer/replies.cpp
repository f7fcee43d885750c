#include "trainer/replies.hpp"

#include <algorithm>
#include <deque>
#include <exception>
#include <fstream>
#include <iostream>
#include <set>
#include <utility>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/files.hpp"
#include "io/temporary_folder.hpp"
#include "kernels/common/random.hpp"
#include "trainer/format.hpp"

namespace fp8train::trainer {
namespace {

constexpr const char* kReplyKey = "reply";
constexpr const char* kErrorKey = "error";
constexpr std::int64_t kMostFailuresShown = 5;

void copy_stream(std::istream& in, const std::string& name, const std::filesystem::path& to) {
  AtomicFile copy(to);
  for (std::string chunk(ByteStream::kChunkSize, '\0'); in;) {
    in.read(chunk.data(), std::ssize(chunk));
    copy.write(std::string_view(chunk).substr(0, in.gcount()));
  }
  if (!in.eof()) fail<InputError>("{}: cannot read it", name);
  copy.commit();
}

/// So that a prompt that comes twice is sampled anew.
GenerationOptions with_own_seed(GenerationOptions options, std::uint64_t index) {
  options.seed = RandomKey{options.seed}.with(index).value;
  return options;
}

/// Feeds rows to a Generator, and hands them on in their order.
class RowAnswerer {
 public:
  RowAnswerer(ServedModel& model, const RowSource& source, const RowsRequest& request, Observer& observer)
      : model_(model),
        file_(source.name()),
        request_(request),
        observer_(observer),
        options_(source.options()),
        generator_(model.generator(request.batch_size)) {
    options_.load_tokenizer = [&model] { return model.tokenizer(); };
  }

  const Generator& generator() const { return generator_; }
  const ReplyCounts& counts() const { return counts_; }

  void add(data::Record record) {
    PendingRow& row = rows_.emplace_back();
    try {
      if (OrderedJson json = data::json_of(record, file_); json.is_object()) row.json = std::move(json);
      note_keys(row.json);
      ask(std::move(record), row);
    } catch (const InputError& error) {
      if (++counts_.failed <= kMostFailuresShown) observer_.on_warning(error.what());
      set(row.json, kReplyKey, nullptr);
      set(row.json, kErrorKey, error.what());
      row.is_done = true;
    }
    ++index_;
    hand_on();
  }

  void step() {
    generator_.step();
    hand_on();
  }

  /// Call it once all rows are added.
  void warn_of_rows() const {
    for (const std::string& warning : warnings_.warnings(file_)) observer_.on_warning(warning);
    if (counts_.failed > kMostFailuresShown)
      observer_.on_warning(
          fmt::format("{} could not be asked", counted(counts_.failed - kMostFailuresShown, "more row")));
  }

  void require_named_columns() const {
    for (const auto& [option, key] :
         {std::pair{"--prompt-column", options_.prompt_column}, {"--completion-column", options_.completion_column}}) {
      if (index_ > 0 && !key.empty() && !named_keys_seen_.contains(ascii::lower(key)))
        fail<InputError>("{}: no row of {} has the key '{}'; check its spelling", option, file_, key);
    }
  }

 private:
  struct PendingRow {
    OrderedJson json = OrderedJson::object();
    std::optional<std::string> answer;
    std::string reply;
    bool is_done = false;
  };

  void note_keys(OrderedJson& row) {
    for (const auto& field : row.items()) {
      std::string key = ascii::lower(field.key());
      if (key == ascii::lower(options_.prompt_column) || key == ascii::lower(options_.completion_column))
        named_keys_seen_.insert(std::move(key));
    }
    // Beside a null reply it is an earlier run's, and otherwise the data's own.
    if (row.contains(kReplyKey) && row[kReplyKey].is_null()) row.erase(kErrorKey);
  }

  void set(OrderedJson& row, const char* key, OrderedJson value) {
    if (!row[key].is_null() && replaced_keys_.insert(key).second)
      observer_.on_warning(
          fmt::format("{} has a key '{}' of its own, which the output replaces; rename it to keep it", file_, key));
    row[key] = std::move(value);
  }

  void ask(data::Record record, PendingRow& row) {
    const data::RowPlace place{.file = file_, .line = record.line};
    data::Question question = data::read_question(std::move(record), file_, encoder_);
    question.add_default_system(request_.system);
    row.answer = question.answer;
    std::set<std::string> unused(question.unused_keys.begin(), question.unused_keys.end());
    std::erase_if(unused, [&](const std::string& key) { return key == kReplyKey || !row.json.contains(key); });
    if (!unused.empty()) warnings_.add({{data::RowWarning::kUnusedKey, std::move(unused)}}, place.line);
    place.with_place([&] {
      generator_.add(model_.request(
          model_.encode(question), with_own_seed(request_.options, index_),
          [&row](std::string_view text) { row.reply += text; },
          [this, &row](const Generation& generation) { finish(row, generation); }));
    });
  }

  void finish(PendingRow& row, const Generation& generation) {
    set(row.json, kReplyKey, row.reply);
    row.is_done = true;
    ++counts_.answered;
    counts_.tokens += std::ssize(generation.tokens);
    if (generation.stop_reason != StopReason::EndOfText) ++counts_.cut_short;
    if (row.answer) ++counts_.compared;
    if (row.answer && data::is_exact_match(row.reply, *row.answer)) ++counts_.matches;
  }

  void hand_on() {
    for (; !rows_.empty() && rows_.front().is_done; rows_.pop_front()) request_.on_row(rows_.front().json);
  }

  ServedModel& model_;
  std::string file_;
  const RowsRequest& request_;
  Observer& observer_;
  DatasetOptions options_;
  data::RowEncoder encoder_{options_};
  std::deque<PendingRow> rows_;  ///< They keep their addresses, for the callbacks.
  Generator generator_;
  std::uint64_t index_ = 0;
  ReplyCounts counts_;
  data::RowWarningCounter warnings_;
  std::set<std::string> named_keys_seen_;  ///< In lower case.
  std::set<std::string> replaced_keys_;
};

}  // namespace

RowSource::RowSource(const std::filesystem::path& file, const RunConfig& config, Observer& observer)
    : name_(file == "-" ? "standard input" : file.string()),
      path_(file),
      options_{.prompt_column = config.prompt_column.value_or(""),
               .completion_column = config.completion_column.value_or("")} {
  // The readers need to seek. An open file outlives its folder.
  std::optional<TemporaryFolder> folder;
  if (std::error_code ignored; file == "-" || std::filesystem::is_fifo(file, ignored)) {
    path_ = folder.emplace().path() / file.filename();
    std::ifstream pipe;
    if (file != "-") pipe.open(file);
    copy_stream(file == "-" ? std::cin : pipe, name_, path_);
  }
  try {
    reader_.emplace(path_, data::RecordOptions{
                               .is_header = [this](auto names) { return data::has_question_column(names, options_); },
                               .needed_columns = data::question_keys(options_),
                               .encoding = config.encoding.value_or("")});
  } catch (const InputError& error) {
    throw InputError(with_own_name(error.what()));
  }
  if (const std::optional<std::string>& warning = reader_->warning()) observer.on_warning(with_own_name(*warning));
}

std::optional<data::Record> RowSource::next() try { return reader_->next(); } catch (const InputError& error) {
  throw InputError(with_own_name(error.what()));
}

std::string RowSource::with_own_name(std::string message) const {
  if (message.starts_with(path_.native())) message.replace(0, path_.native().size(), name_);
  return message;
}

ReplyCounts answer_rows(ServedModel& model, RowSource& rows, const RowsRequest& request, Observer& observer) {
  RowAnswerer answerer(model, rows, request, observer);
  std::exception_ptr fault;
  const auto next_record = [&]() -> std::optional<data::Record> {
    try {
      return rows.next();
    } catch (const InputError&) {
      fault = std::current_exception();
      return std::nullopt;
    }
  };
  while (std::optional<data::Record> record = next_record()) {
    answerer.add(*std::move(record));
    while (answerer.generator().is_full()) answerer.step();
  }
  while (!answerer.generator().is_idle()) answerer.step();
  answerer.warn_of_rows();
  if (fault) std::rethrow_exception(fault);
  answerer.require_named_columns();
  return answerer.counts();
}

Dialogue::Dialogue(ServedModel& model, std::string system, GenerationOptions options, Observer& observer)
    : model_(model), system_(std::move(system)), options_(std::move(options)), observer_(observer) {}

Prompt Dialogue::prompt_for(const std::string& message, std::size_t first) const {
  data::Question question;
  for (const Turn& turn : std::span(turns_).subspan(first)) {
    question.add_message("user", turn.message);
    question.add_message("assistant", turn.reply);
  }
  question.add_message("user", message);
  question.add_default_system(system_);
  return model_.encode(question);
}

std::optional<StopReason> Dialogue::say(const std::string& message,
                                        const std::function<void(std::string_view)>& on_text,
                                        const std::function<bool()>& should_stop) {
  // A long limit on replies must not crowd out the conversation.
  const std::int64_t positions = model_.max_positions();
  const std::int64_t longest = positions - std::min(options_.max_new_tokens, positions / 4);
  std::size_t first = 0;
  Prompt prompt = prompt_for(message, first);
  while (std::ssize(prompt.ids) > longest && first < turns_.size()) prompt = prompt_for(message, ++first);

  const bool keeps_turns = prompt.is_chat;
  std::string text;
  std::optional<StopReason> reason;
  GenerationRequest request = model_.request(
      std::move(prompt), with_own_seed(options_, turns_taken_++),
      [&](std::string_view piece) {
        text += piece;
        on_text(piece);
      },
      [&](const Generation& generation) { reason = generation.stop_reason; });
  request.earlier = cached_;
  Generator generator = model_.generator(1);
  generator.add(std::move(request));
  if (first > 0)
    observer_.on_warning(fmt::format("forgetting the oldest {}, to stay within the model's {} positions",
                                     counted(static_cast<std::int64_t>(first), "turn"), positions));
  turns_.erase(turns_.begin(), turns_.begin() + static_cast<std::ptrdiff_t>(first));

  while (!generator.is_idle() && !should_stop()) generator.step();
  if (keeps_turns && (reason || !text.empty())) turns_.push_back({.message = message, .reply = std::move(text)});
  return reason;
}

}  // namespace fp8train::trainer
