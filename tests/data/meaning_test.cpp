// Every part of a row reaches the tokens or the mask, or is counted and named. A row that means something else is
// refused.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "data/split.hpp"
#include "data/support.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "text/small_tokenizer.hpp"

namespace fp8train::test {
namespace {

using Texts = std::vector<std::string>;

std::string turn(const std::string& role, const std::string& text, const std::string& more = "") {
  return fmt::format(R"({{"role": "{}", "content": "{}"{}{}}})", role, text, more.empty() ? "" : ", ", more);
}
std::string asks(const std::string& text) { return turn("user", text); }
std::string says(const std::string& text, const std::string& more = "") { return turn("assistant", text, more); }

std::string chat_row(const Texts& turns, const std::string& more = "") {
  std::string list;
  for (const std::string& item : turns) list += (list.empty() ? "" : ", ") + item;
  return fmt::format("{{\"messages\": [{}]{}{}}}\n", list, more.empty() ? "" : ", ", more);
}

/// Loads rows, and keeps the warnings.
struct Reader : TempDir {
  /// Without a source, the template is that of data_options().
  explicit Reader(const std::string& source = "", const std::string& variables = "") {
    options.max_length = 1000;
    options.on_warning = [this](const std::string& warning) { warnings += warning + '\n'; };
    if (source.empty()) return;
    options.load_chat_template = [file = write("t.jinja", source), variables] {
      return ChatTemplate::from_file(file, data_options().load_tokenizer()).with_variables(variables);
    };
  }

  Texts read(const std::string& rows, const std::string& name = "rows.jsonl") const {
    Texts texts;
    for (const Example& example : examples_of(load(rows, options, name))) texts.push_back(marked(example));
    return texts;
  }

  DatasetOptions options = data_options();
  std::string warnings;
};

/// A template that writes `body` for each message `m`, and `opening` at the end of its generation prompt.
std::string writing(const std::string& body, const std::string& opening = "''") {
  return "{% for m in messages %}[{{ m.role[0] }}]" + body + "<end>{% endfor %}{{ '[a]' ~ " + opening +
         " if add_generation_prompt }}";
}

/// Keeps the reasoning of the last message alone, given in either form, and can be told not to think.
const std::string kKeepsLast = writing(
    "{% set p = m.content.split('</think>') %}{% if loop.last and m.role == 'assistant' %}<think>"
    "{{ m.reasoning_content or (p[0].split('<think>')[-1] if p[1] is defined) }}</think>{% endif %}{{ p[-1] }}",
    "('<think></think>' if enable_thinking is false else '')");
/// Strips all reasoning, and opens it in the generation prompt.
const std::string kStripsAll =
    writing("{{ m.content.split('</think>')[-1] }}{{ m.tool_calls | tojson if m.tool_calls }}",
            "('<think></think>' if enable_thinking is false else '<think>\\n')");

TEST_CASE("the assistant's turns in a prompt are context") {
  CHECK(Reader().read(R"({"prompt": [)" + asks("q") + "," + says("x") + "," + asks("r") + R"(], "completion": [)" +
                      says("y") + "]}") == Texts{"<s>user:q<end>assistant:x<end>user:r<end>assistant:«y<end>»"});
}

TEST_CASE("masks beside ids are honoured as numbers and as truth values") {
  const std::string key = GENERATE("completion_mask", "assistant_masks", "loss_mask");
  const std::string row = R"({"input_ids": [4, 5, 6, 7], "labels": [4, 5, -100, 7], ")" + key + "\": ";
  CHECK(examples_of(load(row + "[1, 0, 1, 1]}")) == Examples{{{4, 5, 6, 7}, {4, kNo, kNo, 7}}});
  CHECK(examples_of(load(row + R"([false, true, true, true], "attention_mask": [true, true, true, false]})")) ==
        Examples{{{4, 5, 6}, {kNo, 5, kNo}}});
  CHECK_THAT(refusal(row + "[1]}"), mentions(key + "' has 1 values for 4"));
  CHECK_THAT(refusal(R"({"text": "a", ")" + key + "\": [1]}"), mentions("no 'input_ids'"));
}

TEST_CASE("a flag leaves any turn untrained") {
  const std::string flag = GENERATE(R"("weight": 0)", R"("train": false)", R"("loss": false)", R"("loss_weight": 0.0)",
                                    R"("loss_mask": 0)", R"("masked": true)", R"("weight": 1, "train": "false")");
  Reader reader;
  CHECK(reader.read(chat_row({says("x", R"("masked": false)"), says("y", flag), says("z")})) ==
        Texts{"<s>assistant:«x<end>»assistant:y<end>assistant:«z<end>»"});
  CHECK(reader.warnings.empty());
  reader.read(chat_row({turn("user", "q", R"("train": true)"), says("x")}));
  CHECK_THAT(reader.warnings, mentions(R"("user" is marked for training)"));
}

TEST_CASE("a conversation is split where a template would strip a trained turn's reasoning") {
  const std::string key = GENERATE("reasoning_content", "reasoning", "thinking", "");
  const auto thinks = [&](const std::string& thought, const std::string& answer) {
    return key.empty() ? says("<think>" + thought + "</think>" + answer)
                       : says(answer, fmt::format(R"("{}": "{}")", key, thought));
  };
  Reader reader(kKeepsLast);
  CHECK(reader.read(chat_row({asks("q"), says("x"), asks("r"), thinks("T", "y")})) ==
        Texts{"[u]q<end>[a]«x<end>»[u]r<end>[a]«<think>T</think>y<end>»"});
  CHECK(reader.read(chat_row({asks("q"), thinks("S", "x"), asks("r")})) ==
        Texts{"[u]q<end>[a]«<think>S</think>x<end>»"});
  CHECK(reader.warnings.empty());
  CHECK(reader.read(chat_row({asks("q"), thinks("S", "x"), asks("r"), says("y"), asks("s"), thinks("T", "z")})) ==
        Texts{"[u]q<end>[a]«<think>S</think>x<end>»",
              "[u]q<end>[a]x<end>[u]r<end>[a]«y<end>»[u]s<end>[a]«<think>T</think>z<end>»"});
  CHECK_THAT(reader.warnings, mentions("rows.jsonl:1: ") && mentions("is split") && mentions("(1 row)"));
}

TEST_CASE("reasoning that a template always strips follows the generation prompt") {
  const std::string first =
      GENERATE(says(R"(<think>\nS\n</think>\n\nx)"), says(R"(S\n</think>\n\nx)"), says("x", R"("reasoning": "S")"));
  const Reader reader(kStripsAll);
  const Texts texts = reader.read(
      chat_row({asks("q"), first, asks("r"), says("<think>T</think>", R"("tool_calls": [{"name": "f"}])")}));
  REQUIRE(texts.size() == 2);
  CHECK(texts[0] == "[u]q<end>[a]<think>\n«S\n</think>\n\nx<end>»");
  CHECK_THAT(texts[1], mentions("x<end>[u]r<end>[a]<think>\n«T</think>[{\"name\": \"f\"}]<end>»") && !mentions("S"));
  CHECK_THAT(
      refusal(chat_row({asks("q"), first}, R"("chat_template_kwargs": {"enable_thinking": false})"), reader.options),
      mentions("allows no reasoning"));
}

TEST_CASE("reasoning reaches a template under the name that it reads and is named where it is only context") {
  const std::string thought = R"("reasoning_content": "S")";
  CHECK(Reader(writing("{{ m.thinking }}|{{ m.content }}")).read(chat_row({asks("q"), says("x", thought)})) ==
        Texts{"[u]|q<end>[a]«S|x<end>»"});
  Reader reader(kKeepsLast);
  CHECK(reader.read(chat_row({asks("q"), says("x", thought + R"(, "weight": 0)"), asks("r"), says("y")})).size() == 1);
  CHECK_THAT(reader.warnings, mentions(R"(untrained message with the role "assistant")"));
}

TEST_CASE("a system message that a template writes only in a generation prompt comes before each answer") {
  Reader reader(
      "{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content ~ ':' if loop.last }}"
      "{{ m.content }}]{% else %} {{ m.content }}</s>{% endif %}{% endfor %}");
  CHECK(reader.read(chat_row({turn("system", "s"), asks("q"), says("x"), asks("r"), says("y")})) ==
        Texts{"[s:q]« x</s>»", "[q] x</s>[s:r]« y</s>»"});
  CHECK_THAT(reader.warnings, !mentions("leaves out"));
}

TEST_CASE("what a template has no place for is refused with the remedy") {
  const std::string one = R"("tool_calls": [{"name": "f", "arguments": {"x": "y"}}])";
  const std::string two = R"("tool_calls": [{"name": "f"}, {"name": "g"}])";
  const Reader plain(writing("{{ m.content[:5] }}"));
  const Reader calling(writing("{{ m.tool_calls[0] | tojson if m.tool_calls else m.content }}"));
  const Reader naming(writing("{{ m.tool_calls[0].name if m.tool_calls else m.content }}"));
  const auto refused = [](const Reader& reader, const std::string& answer, const std::string& more = "") {
    const std::string message = refusal(chat_row({asks("q"), answer}, more), reader.options);
    CHECK_THAT(message, mentions("rows.jsonl:1: ") && mentions("chat_template_path"));
    return message;
  };
  CHECK_THAT(refused(plain, says("x"), R"("tools": [{"name": "f"}])"), mentions("tool 1 of 'tools'"));
  CHECK_THAT(refused(plain, says("x", R"("thinking": "S")")), mentions("reasoning in message 2"));
  CHECK_THAT(refused(plain, says("a long answer")), mentions("some of it"));
  CHECK_THAT(refused(calling, says("x", one)), mentions("text beside its tool calls"));
  CHECK_THAT(refused(calling, says("", two)), mentions("tool call 2"));
  CHECK_THAT(refused(naming, says("", one)), mentions("arguments"));
}

TEST_CASE("a row's chat_template_kwargs win over the config's and move the start of the answer") {
  Reader reader(kKeepsLast, R"({"enable_thinking": false})");
  const Texts turns = {asks("q"), says("x")};
  CHECK(reader.read(chat_row(turns) +
                    chat_row(turns, R"("chat_template_kwargs": {"enable_thinking": true, "typo": 1})")) ==
        Texts{"[u]q<end>[a]<think></think>«x<end>»", "[u]q<end>[a]«<think></think>x<end>»"});
  CHECK_THAT(reader.warnings, mentions("rows.jsonl:2: ") && mentions("chat_template_kwargs.typo"));
  CHECK_THAT(refusal(chat_row(turns, R"("chat_template_kwargs": {"messages": []})"), reader.options),
             mentions("cannot set 'messages'"));
}

TEST_CASE("a system column makes a conversation of every string prompt") {
  CHECK(Reader().read("system,prompt,completion\ns,q,x\n,q,x", "rows.csv") ==
        Texts{"<s>system:s<end>user:q<end>assistant:«x<end>»", "<s>user:q<end>assistant:«x<end>»"});
  CHECK(Reader().read(R"({"system": null, "prompt": "q", "completion": "x"})") ==
        Texts{"<s>user:q<end>assistant:«x<end>»"});
}

TEST_CASE("an answer that repeats its prompt has it once") {
  const auto pair = [](const std::string& answer) {
    return Reader().read(R"({"prompt": "q", "completion": [)" + answer + "]}");
  };
  CHECK(pair(asks("q") + "," + says("x")) == Texts{"<s>user:q<end>assistant:«x<end>»"});
  CHECK(pair(turn("system", "s") + "," + asks("q") + "," + says("x")) ==
        Texts{"<s>system:s<end>user:q<end>assistant:«x<end>»"});
  CHECK(pair(asks("r") + "," + says("x")) == Texts{"<s>user:q<end>user:r<end>assistant:«x<end>»"});
}

TEST_CASE("what a message says twice is trained once") {
  const Reader reader(kKeepsLast);
  CHECK(reader.read(chat_row({says("<think>S</think>x", R"("reasoning": "S")")})) ==
        Texts{"[a]«<think>S</think>x<end>»"});
  CHECK_THAT(refusal(chat_row({says("<think>S</think>x", R"("reasoning": "T")")}), reader.options),
             mentions("different reasoning"));
  CHECK(reader.read(chat_row({says("x", R"("thinking": false)")})) == Texts{"[a]«<think></think>x<end>»"});
  CHECK(Reader().read(chat_row({says("x<end>\\n")})) == Texts{"<s>assistant:«x<end>»"});
  const std::string calls = R"("tool_calls": [{"function": {"name": "f"}}])";
  CHECK(Reader().read(chat_row({says("", calls + R"(, "function_call": {"name": "f"})")})) ==
        Reader().read(chat_row({says("", calls)})));
}

TEST_CASE("an empty list of tools is none and bare functions are tools") {
  const Reader reader("{{ tools | tojson }}" + writing("{{ m.content }}"));
  CHECK(reader.read(chat_row({says("x")}, R"("tools": "[]")")) == Texts{"null[a]«x<end>»"});
  CHECK(reader.read(chat_row({says("x")}, R"("functions": [{"name": "f"}])")) ==
        Texts{R"([{"type": "function", "function": {"name": "f"}}][a]«x<end>»)"});
}

TEST_CASE("keys of a message and variables that the template does not read are named") {
  Reader reader(kKeepsLast, R"({"enable_thinking": false})");
  CHECK(reader.read(chat_row({turn("user", "q", R"("name": "n")"), says("x", R"("mask": true)")},
                             R"("chat_template_kwargs": {"thinking": true, "enable_thinking": null})")) ==
        Texts{"[u]q<end>[a]<think></think>«x<end>»"});
  CHECK_THAT(reader.warnings, mentions(R"(not used: "chat_template_kwargs.thinking", "mask", "name")"));
  CHECK_THAT(refusal(chat_row({says("x", R"("train_detail": [{"train": false}])")})), mentions("masks parts"));
}

TEST_CASE("the turns of a split conversation that lie past max_length are counted as dropped") {
  Reader reader(kKeepsLast);
  reader.options.max_length = 40;
  Texts turns;
  for (int i = 0; i < 50; ++i) turns.insert(turns.end(), {asks("q"), says("<think>S</think>x")});
  CHECK(load(chat_row(turns), reader.options).counts ==
        ExampleCounts{.read = 50, .used = 4, .dropped = 46, .truncated = 2});
}

TEST_CASE("one line names the keys that are not used") {
  Reader reader;
  reader.read(R"({"instruction": "i", "input": "", "output": "o", "note": null, "images": []})"
              "\n"
              R"({"instruction": "i", "output": "o", "text": "t"})"
              "\n" +
              chat_row({turn("system", "s"), says("x", R"("refusal": "no")")}, R"("system": "other")"));
  CHECK_THAT(reader.warnings,
             mentions(R"(rows.jsonl:2: these keys are not used: "refusal", "system", "text" (2 rows))"));
  CHECK(std::ranges::count(reader.warnings, '\n') == 1);
}

TEST_CASE("data for another kind of training is refused as what it is") {
  const Texts turns = {asks("q"), says("x")};
  const std::string pair = R"({"prompt": "q", "chosen": "x", "rejected": "y"})";
  CHECK_THAT(refusal(chat_row(turns, R"("label": false)")), mentions("KTO"));
  CHECK_THAT(refusal("prompt,completion,label\nq,x,FALSE", data_options(), "rows.csv"), mentions("KTO"));
  CHECK_THAT(refusal(chat_row(turns, R"("chosen": "x", "rejected": "y")")), mentions("DPO"));
  CHECK_THAT(refusal(pair), mentions("DPO"));
  CHECK_THAT(refusal(R"({"text": "a cat", "images": ["cat.jpg"]})"), mentions("'images' makes this multimodal"));
  CHECK_THAT(refusal(chat_row({says("x", R"("images": ["cat.jpg"])")})), mentions("multimodal"));

  Reader reader;
  CHECK(reader.read(R"({"text": "t", "label": false})") == Texts{"«<s>t</s>»"});
  reader.options.completion_column = "chosen";
  CHECK(reader.read(pair) == Texts{"<s>q«x</s>»"});
  reader.options.completion_column = "label";
  CHECK(reader.read(R"({"prompt": "q", "label": false})") == Texts{"<s>q«false</s>»"});
}

TEST_CASE("other spellings of roles and parts are read as meant and an unknown role is named") {
  Reader reader;
  for (const std::string& answer : {turn("ai", "x"), turn("Assistant ", "x"),
                                    std::string(R"({"role": "gpt", "content": [{"type": "text", "value": "x"}]})")})
    CHECK(reader.read(chat_row({answer})) == Texts{"<s>assistant:«x<end>»"});
  const std::string call = R"({"name": "f", "arguments": {"x": 1.5}})";
  for (const std::string& answer :
       {std::string(R"({"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1.5}}"})"),
        R"({"role": "assistant", "function_call": )" + call + "}"})
    CHECK(reader.read(chat_row({answer})) ==
          Texts{R"(<s>assistant:«[{"type": "function", "function": )" + call + "}]<end>»"});
  CHECK(reader.warnings.empty());
  CHECK(reader.read(chat_row({turn("narrator", "n"), says("x")})) == Texts{"<s>narrator:n<end>assistant:«x<end>»"});
  CHECK_THAT(reader.warnings, mentions(R"(the role "narrator" is unknown)"));
}

TEST_CASE("a template that fails without tools trains only the answer after a tool's result") {
  const Reader reader("{% for t in tools %}{{ t | tojson }}{% endfor %}" +
                      writing("{{ m.content }}{{ ' ' if m.role == 'tool' and not loop.last }}"));
  CHECK(reader.read(chat_row({asks("q"), turn("tool", "r"), says("x")}, R"("tools": [{"name": "f"}])")) ==
        Texts{R"({"name": "f"}[u]q<end>[t]r <end>[a]«x<end>»)"});
}

TEST_CASE("a completion gets no space that its row lacks") {
  SmallTokenizer files{.added_tokens = "[" + added_token("</s>") + "]",
                       .files = {{"tokenizer_config.json", R"({"eos_token": "</s>"})"}}};
  const std::string kind = GENERATE("first", "always", "normalizer", "bytes");
  if (kind == "bytes") {
    files.pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": true})";
  } else {
    files.model_fields = R"("vocab": {"?": 0, "▁": 1, "q": 2, "x": 3, "▁x": 4}, "merges": ["▁ x"], "unk_token": "?",)";
    files.pre_tokenizer = files.decoder =
        fmt::format(R"({{"type": "Metaspace", "prepend_scheme": "{}"}})", kind == "first" ? kind : "always");
  }
  if (kind == "normalizer") {
    files.pre_tokenizer = "null";
    files.normalizer = R"({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
                           {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})";
  }
  const Tokenizer tokenizer = files.load();
  DatasetOptions options = data_options();
  options.load_tokenizer = [&]() -> const Tokenizer& { return tokenizer; };
  for (const std::string completion : {"x x", " x"}) {
    const Example example =
        load(R"({"prompt": "q", "completion": ")" + completion + "\"}", options).examples.example(0);
    CHECK(marked(example, tokenizer) == " q«" + completion + "</s>»");
  }
}

TEST_CASE("a text or a prompt has one BOS and one EOS") {
  const Reader reader;
  CHECK(reader.read(R"({"text": "<s>t</s>"})") == Texts{"«<s>t</s>»"});
  CHECK(reader.read("<s>t</s> ", "rows.txt") == Texts{"«<s>t</s> »"});
  CHECK(reader.read(R"({"prompt": "<s>q", "completion": "x</s>"})") == Texts{"<s>q«x</s>»"});

  const Tokenizer adds_eos = SmallTokenizer{.added_tokens = "[" + added_token("</s>") + "]",
                                            .post_processor = template_processor("[]", "[256]"),
                                            .files = {{"tokenizer_config.json", R"({"eos_token": "</s>"})"}}}
                                 .load();
  DatasetOptions options = data_options();
  options.load_tokenizer = [&]() -> const Tokenizer& { return adds_eos; };
  const Examples examples = examples_of(load("prompt,completion,text\nq,x,\n,,t", options, "rows.csv"));
  CHECK(examples == Examples{{{'q', 'x', 256}, {kNo, 'x', 256}}, {{'t', 256}, {'t', 256}}});
}

TEST_CASE("a blank answer is dropped and counted") {
  Reader reader;
  const auto [name, rows] = GENERATE(table<std::string, std::string>(
      {{"rows.csv", "prompt,completion\nq,x\nTotal,\nr, "},
       {"rows.csv", "question,answer\nq,x\nTotal,\nr, "},
       {"rows.jsonl", "\n" + chat_row({says("x")}) + chat_row({asks("q"), says("\\n")}) + R"({"text": ""})"}}));
  CHECK(load(rows, reader.options, name).counts == ExampleCounts{.read = 3, .used = 1, .dropped = 2});
  CHECK_THAT(reader.warnings, mentions(name + ":3: a blank answer") && mentions("(2 rows)"));
  CHECK(reader.read(chat_row({says(""), says("x")})) == Texts{"<s>assistant:<end>assistant:«x<end>»"});
}

TEST_CASE("what is not plain text is not trained as such") {
  CHECK_THAT(refusal(R"({"prompt": "q", "completion": null, "text": "t"})"), mentions("'completion' is null"));
  CHECK(Reader().read(R"({"prompt": null, "completion": null, "text": "t"})") == Texts{"«<s>t</s>»"});
  for (const char* table : {"Source text\tTarget\nq\tx\n", "src,dst\n\"q,\nr\",x\ns,y\n", ";src;dst\n0;q;x",
                            "\tsrc\tdst\n0\tq\tx", "\n#;Question (EN);Answer\n1;q;x"})
    CHECK_THAT(refusal(table, data_options(), "rows.dat"), mentions("no header is found"));
  for (const char* prose : {"Well, well\nYes, yes", "1,2\n3,4", "red,green\nblue\nblack", "\tfirst\n\tsecond",
                            "\ta\tb\n\tc\td", "一,二。\n三,四。"})
    CHECK(refusal(prose, data_options(), "rows.txt") == "it loaded");
}

TEST_CASE("equal examples and those of one conversation stay on one side of a split") {
  const Reader reader(kKeepsLast);
  std::string rows;
  for (int i = 0; i < 30; ++i) {
    const std::string number = std::to_string(i % 10);
    rows += chat_row({asks(number), says("<think>S</think>x"), asks("r"), says("y")});
  }
  const auto questions = [](const LoadedDataset& part) {
    std::set<TokenId> numbers;
    for (const Example& example : examples_of(part)) numbers.insert(example.input_ids.at(3));
    return numbers.size();
  };
  const auto [train, validation] = hold_out(load(rows, reader.options), 0.3, GENERATE(1, 2, 3));
  REQUIRE(validation);
  CHECK(questions(train) == 7);
  CHECK(questions(*validation) == 3);
  CHECK(validation->counts.used == 18);
  CHECK_FALSE(hold_out(load(chat_row({says("x")}) + chat_row({says("x")})), 0.5, 1).validation);
}

TEST_CASE("conversations that begin alike are held out one by one, without what they share") {
  std::string rows;
  for (int i = 0; i < 20; ++i)
    rows += chat_row({asks("hi"), says("<think>S</think>x"), asks(std::to_string(i)), says("y")});
  const auto [train, validation] = hold_out(load(rows, Reader(kKeepsLast).options), 0.25, GENERATE(1, 2, 3));
  REQUIRE(validation);
  CHECK(train.counts.used == 35);
  for (const Example& example : examples_of(*validation)) CHECK_THAT(marked(example), mentions("y<end>»"));
}

// A checkpoint resumes only on the examples that it began with.
TEST_CASE("the split of distinct examples is frozen") {
  const LoadedDataset all = load(numbered_rows(std::vector(20, 2)));
  Ids held;
  for (const Example& example : examples_of(*hold_out(all, 0.25, 42).validation)) held.push_back(example.input_ids[0]);
  CHECK(held == Ids{9, 10, 12, 18, 19});
}

}  // namespace
}  // namespace fp8train::test
