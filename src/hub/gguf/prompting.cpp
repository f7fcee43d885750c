#include "hub/gguf/prompting.hpp"

#include <algorithm>
#include <cctype>

#include "core/check.hpp"
#include "io/files.hpp"
#include "io/json.hpp"

namespace fp8train::gguf {
namespace {

constexpr std::string_view kSampleQuestion = "Hello";

/// JSON is Jinja too, but for null.
std::string jinja_literal(const OrderedJson& value) {
  if (value.is_null()) return "none";
  if (!value.is_structured()) return value.dump();
  std::string items;
  for (const auto& item : value.items()) {
    if (!items.empty()) items += ", ";
    if (value.is_object()) items += OrderedJson(item.key()).dump() + ": ";
    items += jinja_literal(item.value());
  }
  return value.is_object() ? "{" + items + "}" : "[" + items + "]";
}

std::string with_assignments(const std::string& source, const OrderedJson& variables) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::string assignments;
  // llama.cpp defines this one, which Llama 3's templates would write in place of the date that they write here.
  if (source.find("date_string") != std::string::npos) assignments = "{%- set date_string = undefined %}\n";
  for (const auto& variable : variables.items()) {
    const std::string& name = variable.key();
    if (name.empty() || !std::ranges::all_of(name, is_in_name) || source.find(name) == std::string::npos) continue;
    assignments += fmt::format("{{%- set {} = {} %}}\n", name, jinja_literal(variable.value()));
  }
  return assignments + source;
}

/// llama.cpp gives a template BOS and EOS alone, and makes up a BOS for a model that has none.
OrderedJson tokens_to_assign(const Tokenizer& tokenizer) {
  OrderedJson variables = {{"bos_token", ""}};
  for (const auto& [name, token] : named_tokens(tokenizer)) variables[name] = token;
  if (named_tokens(tokenizer).contains("bos_token")) variables.erase("bos_token");
  variables.erase("eos_token");
  return variables;
}

}  // namespace

std::optional<ChatPrompting> read_chat_prompting(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                                                 const PromptFormat& format) {
  const std::optional<ChatTemplate> own = format.plain ? std::nullopt : ChatTemplate::find(folder, tokenizer);
  if (!own) return std::nullopt;
  const ChatTemplate chat = own->with_variables(format.template_kwargs);
  const std::vector<TokenId> prompt = chat.encode_prompt(kSampleQuestion);
  if (prompt.empty()) fail<InputError>("{}: the template makes an empty prompt", chat.name());

  OrderedJson variables = tokens_to_assign(tokenizer);
  // llama.cpp sets this to true where nobody has set it, which some templates take differently.
  if (chat.with_variables(R"({"enable_thinking": true})").encode_prompt(kSampleQuestion) != prompt)
    variables["enable_thinking"] = false;
  if (!format.template_kwargs.empty())
    variables.update(parse_ordered_json(format.template_kwargs, kGenerationConfigFile));

  ChatPrompting prompting{.source = with_assignments(chat.source(), variables),
                          .first_token = prompt.front(),
                          .end_of_turn = chat.end_of_turn()};
  if (is_file(folder / kToolTemplateFile))
    prompting.tool_source = with_assignments(read_file(folder / kToolTemplateFile), variables);
  return prompting;
}

}  // namespace fp8train::gguf
