// Answering a file of rows, and holding a conversation.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "data/question.hpp"
#include "trainer/inference.hpp"

namespace fp8train::trainer {

/// The rows of a file of any type that training reads.
class RowSource {
 public:
  /// "-" is standard input. That, like any pipe, is read to its end first. The config may name an encoding and columns.
  RowSource(const std::filesystem::path& file, const RunConfig& config, Observer& observer);

  const std::string& name() const { return name_; }
  const DatasetOptions& options() const { return options_; }
  /// Throws InputError for a fault after which no more rows can be told apart.
  std::optional<data::Record> next();

 private:
  std::string with_own_name(std::string message) const;

  std::string name_;
  std::filesystem::path path_;  ///< Of a pipe's copy, or else the file's.
  DatasetOptions options_;
  std::optional<data::RecordReader> reader_;
};

struct RowsRequest {
  std::string system;         ///< For the rows that have none.
  GenerationOptions options;  ///< Each row's seed follows from this seed and the row's index.
  std::int64_t batch_size = 128;
  /// Gets each row in order, as soon as it can, with its "reply". That is null beside an "error" if it cannot be asked.
  std::function<void(const OrderedJson&)> on_row;
};

struct ReplyCounts {
  std::int64_t answered = 0;
  std::int64_t failed = 0;
  std::int64_t tokens = 0;  ///< Of the replies.
  std::int64_t cut_short = 0;
  std::int64_t compared = 0;  ///< Answered rows that end in an answer of their own.
  std::int64_t matches = 0;
};

/// Warns of unused keys, and of the first rows that cannot be asked. A fault of the file is thrown once the rows before
/// it are answered, and a named column that no row has at the end.
ReplyCounts answer_rows(ServedModel& model, RowSource& rows, const RowsRequest& request, Observer& observer);

/// A conversation. A model that is asked in plain text gets each message alone.
class Dialogue {
 public:
  /// Each reply's seed follows from the options' and the turn's index.
  Dialogue(ServedModel& model, std::string system, GenerationOptions options, Observer& observer);

  /// Streams a reply, and asks `should_stop` before each token. Returns nothing if that ended it. If the text leaves
  /// too little room for a reply, the oldest turns are forgotten. An InputError leaves the conversation as it was.
  std::optional<StopReason> say(const std::string& message, const std::function<void(std::string_view)>& on_text,
                                const std::function<bool()>& should_stop);

 private:
  struct Turn {
    std::string message;
    std::string reply;
  };

  /// With the turns from `first` on.
  Prompt prompt_for(const std::string& message, std::size_t first) const;

  ServedModel& model_;
  std::string system_;
  GenerationOptions options_;
  Observer& observer_;
  std::vector<Turn> turns_;
  std::uint64_t turns_taken_ = 0;
  std::shared_ptr<CachedText> cached_ = std::make_shared<CachedText>();
};

}  // namespace fp8train::trainer
