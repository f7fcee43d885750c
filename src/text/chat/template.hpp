// A model's Jinja chat template: conversations in, the ids of transformers' apply_chat_template out.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.hpp"

namespace fp8train {

inline constexpr std::string_view kChatTemplateFile = "chat_template.jinja";
inline constexpr std::string_view kChatTemplateJsonFile = "chat_template.json";
inline constexpr std::string_view kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

/// Where a message keeps the assistant's reasoning. Templates and data sets use each of these.
inline constexpr std::string_view kReasoningKeys[] = {"reasoning_content", "reasoning", "thinking"};
/// Or it stands between these, at the start of the content.
inline constexpr std::string_view kThinkStart = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";

/// Refers to JSON that the caller keeps. Templates print objects, so the order of their keys counts.
struct Conversation {
  /// A list of objects that each have a "role". The first of kReasoningKeys reaches the template under all of them.
  const nlohmann::ordered_json& messages;
  /// A list, or null for none.
  const nlohmann::ordered_json* tools = nullptr;
  /// An object with more variables for the template, or null for none.
  const nlohmann::ordered_json* variables = nullptr;
  /// Whether each message is only context, and not supervised. Those past the end of this are not.
  std::vector<bool> is_context;
  /// Where its examples will be cut. One that would start its supervised turn after that may be left empty.
  std::int64_t max_tokens = INT64_MAX;
};

struct SupervisedTokens {
  std::vector<TokenId> ids;
  /// For each id, whether it is part of a supervised turn or ends one.
  std::vector<bool> supervised;
};

struct EncodedConversation {
  /// One, unless the template would lose text. Each supervised turn is supervised in exactly one.
  std::vector<SupervisedTokens> examples;
  /// The roles of the unsupervised messages whose text the template does not write in full.
  std::set<std::string> left_out;
  /// The keys of messages, and the variables, that the template has no use for.
  std::set<std::string> unused_keys;
};

/// Immutable: copies are cheap, and threads may share one. Every failure is an InputError, which names the
/// template's file and line where it has one; the caller adds the row.
class ChatTemplate {
 public:
  /// The template in chat_template.jinja, chat_template.json or tokenizer_config.json, if the model has one.
  static std::optional<ChatTemplate> find(const std::filesystem::path& folder, const Tokenizer& tokenizer);
  static ChatTemplate from_file(const std::filesystem::path& file, const Tokenizer& tokenizer);
  /// A plain template for a model that has none. It ends an assistant's turn with EOS.
  static ChatTemplate built_in(const Tokenizer& tokenizer);
  /// The tokenizer should have <|im_start|> and <|im_end|>.
  static ChatTemplate chatml(const Tokenizer& tokenizer);
  /// `file` unless it is empty, or else the model's own, or else the built-in one.
  static ChatTemplate choose(const std::filesystem::path& folder, const std::filesystem::path& file,
                             const Tokenizer& tokenizer);

  /// The Jinja text that serves conversations without tools.
  const std::string& source() const;
  /// Where that comes from, for messages.
  const std::string& name() const;

  /// The same template with the variables in the text of a JSON object, which may be empty. A conversation's own
  /// take precedence over them.
  ChatTemplate with_variables(std::string_view json) const;

  /// The day that strftime_now() tells the template, as YYYY-MM-DD, or nothing if the template never asks. It is
  /// the day of loading, and does not move on.
  std::optional<std::string> date() const;
  /// Today, in that form.
  static std::string current_date();
  /// The same template on another day, so that a resumed run and every rank can see the same tokens.
  ChatTemplate on_date(std::string_view date) const;
  /// All that decides the tokens besides the conversation and the tokenizer, for a cache's key.
  std::string identity() const;

  /// Supervises each of the assistant's turns once and in full, or throws.
  EncodedConversation encode(const Conversation& conversation) const;
  /// The conversation and then the opening of an assistant's turn, for a model to continue.
  std::vector<TokenId> encode_prompt(const Conversation& conversation) const;
  /// The same for one message from the user, after a system message unless that is empty.
  std::vector<TokenId> encode_prompt(std::string_view user, std::string_view system = {}) const;

  /// The token that ends an assistant's turn, where generation must stop. It need not be the tokenizer's EOS.
  /// Nothing if the template ends turns with plain text, or does not parse.
  std::optional<TokenId> end_of_turn() const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace fp8train
