// A conversation as a template writes it, with a record of which message each part came from.
#pragma once

#include <compare>
#include <cstddef>
#include <ctime>
#include <map>
#include <string>
#include <vector>

#include "text/chat/template.hpp"
#include "text/jinja/template.hpp"

namespace fp8train::text {

enum class Field { kContent, kReasoning, kCall, kArguments, kOther, kTool };

/// A field of a message, or a tool.
struct Part {
  static constexpr std::size_t kTools = static_cast<std::size_t>(-1);

  std::size_t message = kTools;
  Field field = Field::kTool;
  /// Which call or tool.
  std::size_t item = 0;
  /// The name of a field that is kOther.
  std::string key;

  auto operator<=>(const Part&) const = default;
};

/// One string of the input. A message's role and name are not among them, since they stand in its heading.
struct Origin {
  Part part;
  jinja::Value value;
};

struct MessageSummary {
  std::string role;
  bool has_tool_calls = false;
};

struct RenderedChat {
  /// The origin of a mark is an index of `origins`, or jinja::kGenerationOrigin.
  jinja::Text text;
  std::vector<Origin> origins;
  std::vector<MessageSummary> messages;

  const Origin& origin_of(const jinja::Mark& mark) const { return origins[static_cast<std::size_t>(mark.origin)]; }
};

enum class Ending { kNoPrompt, kGenerationPrompt };

struct ChatRenderer {
  jinja::Template source;
  std::map<std::string, std::string> named_tokens;
  /// What strftime_now() formats.
  std::tm now;

  /// Renders the first `count` messages, or all. Throws InputError.
  RenderedChat render(const Conversation& conversation, Ending ending,
                      std::size_t count = static_cast<std::size_t>(-1)) const;
};

}  // namespace fp8train::text
