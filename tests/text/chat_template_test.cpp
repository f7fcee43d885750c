#include "text/chat/template.hpp"

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "io/json.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "text/small_tokenizer.hpp"

namespace fp8train {
namespace {

/// Bytes, two merges that can straddle the start of an answer, and special tokens. It puts BOS before any text.
const Tokenizer& tokenizer() {
  static const Tokenizer loaded = [] {
    OrderedJson added = OrderedJson::array();
    for (const char* token : {"<s>", "</s>", "<go>", "<end>", "<wait>", "<|im_start|>", "<|im_end|>", "<|eot_id|>"}) {
      added.push_back(parse_ordered_json(test::added_token(token), "token"));
      added.back()["special"] = true;
    }
    return test::SmallTokenizer{
        .merges = {{" ", "z"}, {"\n", "\n"}},
        .added_tokens = added.dump(),
        .pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})",
        .post_processor = test::template_processor("[258]", "[]"),
        .files = {{"tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})"}}}
        .load();
  }();
  return loaded;
}

ChatTemplate load_template(const std::string& source) {
  const test::TempDir folder;
  return ChatTemplate::from_file(folder.write("t.jinja", source), tokenizer());
}

/// The user and the assistant in turn.
OrderedJson dialogue(const std::vector<std::string>& texts) {
  OrderedJson messages = OrderedJson::array();
  for (const std::string& text : texts)
    messages.push_back({{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", text}});
  return messages;
}

const OrderedJson& tool_use() {
  static const OrderedJson messages = parse_ordered_json(R"([{"role": "user", "content": "q"},
      {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"y": "s", "x": 1}}}]},
      {"role": "tool", "content": "r"}, {"role": "assistant", "content": "a"}])",
                                                         "messages");
  return messages;
}

/// The text of each example, with what is supervised between « and », and a space between two.
std::string show(const ChatTemplate& chat, const Conversation& conversation) {
  std::string text;
  for (const auto& [ids, supervised] : chat.encode(conversation).examples) {
    if (!text.empty()) text += ' ';
    bool is_open = false;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (supervised.at(i) != is_open) text += is_open ? "»" : "«";
      is_open = supervised[i];
      text += tokenizer().bytes_of(ids[i]);
    }
    if (is_open) text += "»";
  }
  return text;
}

/// A template that writes `body` for each message `m`, between a heading with its role and <end>.
std::string headed(const std::string& body, const std::string& ending = "<end>") {
  return "{% for m in messages %}<go>{{ m.role[0] }}:" + body + ending +
         ";{% endfor %}{{ '<go>a:' if add_generation_prompt }}";
}

TEST_CASE("chat templates supervise the assistant's turns and what ends them") {
  struct Case {
    const char* name;
    std::string source;
    OrderedJson messages;
    std::string expected;
  };
  const std::string plain = headed("{{ m.content }}");
  const std::string calls = "{{ m.content }}{% for c in m.tool_calls %}({{ c.function|tojson }}){% endfor %}";
  const std::string call = R"(({"name": "f", "arguments": {"y": "s", "x": 1}}))";
  const OrderedJson two = dialogue({"q", "a", "r", "b"});
  const std::vector<Case> cases = {
      {"the answer stands in the question", plain, dialogue({"a<end>;<go>a:a", "a"}),
       "<go>u:a<end>;<go>a:a<end>;<go>a:«a<end>»;"},
      {"the answer holds the ending", plain, dialogue({"q", "a<end>b"}), "<go>u:q<end>;<go>a:«a<end>b<end>»;"},
      {"no answer", plain, dialogue({"q"}), "<go>u:q<end>;"},
      {"empty and trimmed", headed("{{ m.content|trim }}"), dialogue({"", " ", "r", " b "}),
       "<go>u:<end>;<go>a:«<end>»;<go>u:r<end>;<go>a:«b<end>»;"},
      {"empty and skipped", headed("{{ m.content if m.content }}"), dialogue({"", "", "", "b"}),
       "<go>u:<end>;<go>a:«<end>»;<go>u:<end>;<go>a:«b<end>»;"},
      {"only the last turn keeps its reasoning",
       headed("{% set p = m.content.split('|') %}{{ '(' ~ p[0] ~ '|' if loop.last and p[1] }}{{ p[-1] }}"),
       dialogue({"q", "x|a", "r", "y|b"}),
       "<go>u:q<end>;<go>a:«(x|a<end>»; <go>u:q<end>;<go>a:a<end>;<go>u:r<end>;<go>a:«(y|b<end>»;"},
      {"a turn of tool calls", headed(calls), tool_use(),
       "<go>u:q<end>;<go>a:«" + call + "<end>»;<go>t:r<end>;<go>a:«a<end>»;"},
      {"calls have their own ending", headed(calls, "{{ '<wait>' if m.tool_calls else '<end>' }}"), tool_use(),
       "<go>u:q<end>;<go>a:«" + call + "<wait>»;<go>t:r<end>;<go>a:«a<end>»;"},
      {"a result names its call", headed("{{ loop.previtem.tool_calls[0].function.name if m.role == 'tool' }}" + calls),
       tool_use(), "<go>u:q<end>;<go>a:«" + call + "<end>»;<go>t:fr<end>;<go>a:«a<end>»;"},
      {"two loops", "{{ messages|map(attribute='content')|join }}." + plain, dialogue({"q", "a"}),
       "qa.<go>u:q<end>;<go>a:«a<end>»;"},
      {"brackets and no heading",
       "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %} " + calls +
           "{{ eos_token }}{% else %}[{{ m.role }}]{{ m.content }}[/{{ m.role }}]{% endif %}{% endfor %}",
       tool_use(), "<s>[user]q[/user]« " + call + "</s>»[tool]r[/tool]« a</s>»"},
      {"EOS after the conversation", plain + "{{ eos_token if not add_generation_prompt }}", two,
       "<go>u:q<end>;<go>a:«a<end>»;<go>u:r<end>;<go>a:«b<end>»;</s>"},
      {"two tokens end a turn", headed("{{ m.content }}", "<wait></s>"), dialogue({"q", "a"}),
       "<go>u:q<wait></s>;<go>a:«a<wait></s>»;"},
      {"the last turn is left open",
       "{% for m in messages %}<go>{{ m.role[0] }}:{{ m.content }}"
       "{{ '<end>;' if add_generation_prompt or not loop.last }}{% endfor %}{{ '<go>a:' if add_generation_prompt }}",
       two, "<go>u:q<end>;<go>a:«a<end>»;<go>u:r<end>;<go>a:«b<end>»"},
      {"the ending is not a token", headed("{{ m.content }}", "<stop> "), two,
       "<go>u:q<stop> ;<go>a:«a<stop>» ;<go>u:r<stop> ;<go>a:«b<stop>» ;"},
      {"a token straddles the start",
       "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}{{ 'assistant: ' if add_generation_prompt "
       "}}",
       dialogue({"z", "z"}), "user: z</s>assistant:« z</s>»"},
      {"generation blocks decide, and get their ending", headed("*{% generation %}{{ m.content }}{% endgeneration %}"),
       dialogue({"q", "a"}), "<go>u:*q<end>;<go>a:*«a<end>»;"},
  };
  for (const Case& row : cases) {
    CAPTURE(row.name);
    CHECK(show(load_template(row.source), {row.messages}) == row.expected);
  }
  CHECK(show(load_template(plain), {.messages = two, .is_context = {false, true}}) ==
        "<go>u:q<end>;<go>a:a<end>;<go>u:r<end>;<go>a:«b<end>»;");
}

TEST_CASE("a tool's result inside the assistant's turn is not supervised") {
  const ChatTemplate chat = load_template(
      "{% for m in messages %}{{ '<go>' ~ m.role[0] ~ ':' if loop.index < 3 }}"
      "{% for c in m.tool_calls %}{{ c.function.name }}({{ c.function.arguments.y }})<wait>{% endfor %}"
      "{% for r in m.tool_responses %}[{{ r.response }}]{% endfor %}"
      "{% if m.role == 'tool' %}[{{ m.content }}]{% elif m.content %}{{ m.content }}<end>{% endif %}"
      "{% endfor %}{{ '<go>a:' if add_generation_prompt and messages[-1].role == 'user' }}");
  const std::string expected = "<go>u:q<end><go>a:«f(s)<wait>»[r]«a<end>»";
  CHECK(show(chat, {tool_use()}) == expected);

  OrderedJson within = dialogue({"q", "a"});
  within[1]["tool_calls"] = tool_use()[1]["tool_calls"];
  within[1]["tool_responses"] = parse_ordered_json(R"([{"response": "r"}])", "responses");
  CHECK(show(chat, {within}) == expected);
}

TEST_CASE("reasoning that a template drops is trained between the tags that it knows") {
  OrderedJson apart = dialogue({"q", "a"});
  apart[1]["reasoning_content"] = "r";
  const ChatTemplate opens = load_template(headed("{{ m.content }}") + "{{ '<think>' if add_generation_prompt }}");
  CHECK(show(opens, {apart}) == "<go>u:q<end>;<go>a:<think>«r\n</think>\n\na<end>»");

  const ChatTemplate channel = load_template(headed("{{ m.content.split('<channel|>')[-1] }}"));
  const std::string reply = "<|channel>thought\nr\n<channel|>a";
  CHECK(show(channel, {apart}) == "<go>u:q<end>;<go>a:«" + reply + "<end>»");
  CHECK(show(channel, {dialogue({"q", reply})}) == "<go>u:q<end>;<go>a:«" + reply + "<end>»");
}

TEST_CASE("chat templates name the token that ends a turn, and add no second BOS") {
  const ChatTemplate chat = load_template("{{ bos_token }}" + headed("{{ m.content }}"));
  CHECK(tokenizer().bytes_of(chat.end_of_turn().value()) == "<end>");
  CHECK(tokenizer().decode(tokenizer().encode("q")) == "<s>q");
  CHECK(tokenizer().decode(chat.encode_prompt("q", "s")) == "<s><go>s:s<end>;<go>u:q<end>;<go>a:");
  CHECK_FALSE(load_template("{% for m in messages %}{{ m.content }}\n\n{% endfor %}").end_of_turn());
}

TEST_CASE("chat templates refuse what they cannot supervise") {
  const ChatTemplate chat = load_template(headed("{{ m.content }}"));
  CHECK_THROWS_WITH(chat.encode({tool_use()}), mentions("leaves out the assistant's tool calls in message 2"));
  CHECK_THROWS_WITH(load_template(headed("{{ m.text }}")).encode({dialogue({"q", "a"})}),
                    mentions("leaves out the assistant's text, or some of it, in message 2"));
  CHECK_THROWS_WITH(chat.encode({OrderedJson::array()}), mentions("one or more"));
  CHECK_THROWS_WITH(chat.encode({OrderedJson::array({"q"})}), mentions("message 1 must be an object"));
  CHECK_THROWS_WITH(chat.encode_prompt("\xff"), mentions("not valid UTF-8"));
  CHECK_THROWS_WITH(load_template("\n{% import 'x' as y %}"), mentions("t.jinja:2: the tag 'import'"));
  CHECK_THROWS_WITH(load_template("{{ ('a' * 999) * 1999 if messages[0].content == 'q' }}").encode_prompt("q"),
                    mentions("writes 1997001 bytes"));
}

TEST_CASE("chat templates have a built-in one, whose source is all of it") {
  const test::TempDir folder;
  CHECK_FALSE(ChatTemplate::find(folder.path(), tokenizer()));
  const ChatTemplate chat = ChatTemplate::choose(folder.path(), {}, tokenizer());
  const OrderedJson tools = parse_ordered_json(R"([{"z": 1, "a": 2, "z": 3}])", "tools");
  CHECK(show(chat, {tool_use(), &tools}) ==
        "<s>Tools:\n{\"z\": 3, \"a\": 2}\n\nUser:\nq\n\nAssistant:\n«Call: "
        "{\"name\": \"f\", \"arguments\": {\"y\": \"s\", \"x\": 1}}</s>»\n\nTool:\nr\n\nAssistant:\n«a</s>»");
  CHECK(chat.end_of_turn() == tokenizer().eos_id());
  folder.write("chat_template.jinja", chat.source());
  CHECK(ChatTemplate::find(folder.path(), tokenizer()).value().identity() == chat.identity());
}

TEST_CASE("chat templates are found in each file that transformers writes") {
  const test::TempDir folder;
  const auto find = [&] { return ChatTemplate::find(folder.path(), tokenizer()).value(); };
  folder.write("chat_template.json", R"({"chat_template": "processor"})");
  CHECK(find().source() == "processor");
  folder.write("tokenizer_config.json", R"({"chat_template": "{% unknown %}"})");
  CHECK(find().source() == "{% unknown %}");
  CHECK_THROWS_WITH(find().encode_prompt("q"), mentions("tokenizer_config.json: 'chat_template':1: the tag 'unknown'"));
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "x"}]})");
  CHECK_THROWS_WITH(find(), mentions("no template named \"default\""));

  folder.write(
      "tokenizer_config.json",
      R"({"chat_template": [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "usual"}]})");
  if (GENERATE(false, true)) {
    folder.write("chat_template.jinja", "usual");
    folder.write("additional_chat_templates/tool_use.jinja", "tools");
    folder.write("tokenizer_config.json", R"({"chat_template": "older"})");
  }
  const OrderedJson tools = OrderedJson::array();
  CHECK(tokenizer().decode(find().encode_prompt("q")) == "usual");
  CHECK(tokenizer().decode(find().encode_prompt({dialogue({"q"}), &tools})) == "tools");
}

TEST_CASE("chat templates see one date, which is part of their identity") {
  const ChatTemplate dated = load_template("{{ strftime_now('%A %-d %b %Y %H') }}").on_date("2024-02-29");
  CHECK(tokenizer().decode(dated.encode_prompt("q")) == "Thursday 29 Feb 2024 00");
  CHECK(dated.date() == "2024-02-29");
  CHECK(dated.identity() != dated.on_date("2024-03-01").identity());
  CHECK_THROWS_WITH(dated.on_date("2023-02-29"), mentions("YYYY-MM-DD"));

  const ChatTemplate timeless = load_template("a");
  CHECK_FALSE(timeless.date());
  CHECK(timeless.identity() == timeless.on_date("2024-03-01").identity());
}

TEST_CASE("chat templates of published models supervise the answers") {
  const auto folder = test::public_data("chat_templates");
  if (!folder) SKIP_TEST("FP8TRAIN_TEST_DATA is not set");
  const std::vector<std::vector<std::string>> cases = {
      {"Qwen-Qwen2.5-7B-Instruct", "assistant\n«one<|im_end|>»", "assistant\n«two<|im_end|>»"},
      {"Qwen-Qwen3-0.6B", "assistant\n«one<|im_end|>»", "assistant\n«<think>\n\n</think>\n\ntwo<|im_end|>»"},
      {"SmolLM2-Instruct", "assistant\n«one<|im_end|>»", "assistant\n«two<|im_end|>»"},
      {"meta-llama-Llama-3.1-8B-Instruct", "\n\n«one<|eot_id|>»", "\n\n«two<|eot_id|>»"},
      {"meta-llama-Llama-3.2-3B-Instruct", "\n\n«one<|eot_id|>»", "\n\n«two<|eot_id|>»"},
      {"trl-llama3", "\n\n«one<|eot_id|>»", "\n\n«two<|eot_id|>»"},
      {"trl-qwen2_5_training", "assistant«\none<|im_end|>\n»", "assistant«\ntwo<|im_end|>\n»"}};
  for (const auto& row : cases) {
    const std::string shown = show(ChatTemplate::from_file(*folder / (row[0] + ".jinja"), tokenizer()),
                                   {dialogue({"one?", "one", "two?", "two"})});
    CAPTURE(row[0], shown);
    const std::size_t first = shown.find("«");
    CHECK_THAT(shown, mentions(row[1]) && mentions(row[2]));
    CHECK(shown.find("«", first + 1) == shown.rfind("«"));
  }
}

TEST_CASE("Qwen3's template trains each turn's reasoning once") {
  const auto folder = test::public_data("chat_templates");
  if (!folder) SKIP_TEST("FP8TRAIN_TEST_DATA is not set");
  const ChatTemplate chat = ChatTemplate::from_file(*folder / "Qwen-Qwen3-0.6B.jinja", tokenizer());
  const std::string question = "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n";
  CHECK(show(chat, {dialogue({"q", "<think>S</think>x", "q", "<think>T</think>y"})}) ==
        question + "«<think>\nS\n</think>\n\nx<|im_end|>»\n " + question + "x<|im_end|>\n" + question +
            "«<think>\nT\n</think>\n\ny<|im_end|>»\n");
  CHECK(show(chat.with_variables(R"({"enable_thinking": false})"), {dialogue({"q", "x"})}) ==
        question + "<think>\n\n</think>\n\n«x<|im_end|>»\n");
}

TEST_CASE("a template file is UTF-8 or UTF-16 and has a limit on its size") {
  CHECK(load_template("\xEF\xBB\xBF{{ 1 }}").source() == "{{ 1 }}");
  CHECK(load_template({'\xFF', '\xFE', '\xE9', 0, '\r', 0, '\n', 0}).source() == "é\n");
  CHECK_THROWS_WITH(load_template("caf\xE9 "), mentions("t.jinja:1: this is not valid UTF-8"));
  CHECK_THROWS_WITH(ChatTemplate::from_file("/dev/zero", tokenizer()),
                    mentions("limit for this file is 1048576 bytes"));
}

TEST_CASE("ordered JSON is refused as other JSON is") {
  CHECK_THROWS_WITH(parse_ordered_json("[1,\n}", "f", 7), mentions("f:8: invalid JSON"));
  CHECK_THROWS_WITH(parse_ordered_json(std::string(200, '[') + std::string(200, ']'), "f"),
                    mentions("nested more than"));
}

}  // namespace
}  // namespace fp8train
