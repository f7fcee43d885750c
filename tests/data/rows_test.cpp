// Row formats, and what is made of the rows.
#include "data/support.hpp"
#include "fp8train/ops.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "text/small_tokenizer.hpp"

namespace fp8train::test {
namespace {

std::string marked_row(const std::string& row, const std::string& name = "rows.jsonl") {
  return marked(load(row, data_options(), name).examples.example(0));
}

TEST_CASE("rows of ids are taken as given without a tokenizer") {
  const auto loaded = load(R"({"input_ids": [0, 9, 3]}
                              {"input_ids": [4, 5], "labels": [-100, 6], "text": "unused"}
                              {"input_ids": [7, 8], "labels": null})",
                           {.vocab_size = 10, .max_length = 100});
  CHECK(examples_of(loaded) == Examples{{{0, 9, 3}, {0, 9, 3}}, {{4, 5}, {kNo, 6}}, {{7, 8}, {7, 8}}});
  CHECK(loaded.examples.tokens() == 7);
  CHECK_FALSE(loaded.used_tokenizer());
}

TEST_CASE("padding that an attention mask marks is left out and an EOS of the same id is trained") {
  const auto loaded = load(R"({"input_ids": [4, 0, 0, 0], "attention_mask": [1, 1, 0, 0]}
                              {"input_ids": [0, 6, 7], "attention_mask": [0, 1, 1], "labels": [0, -100, 7]})",
                           {.vocab_size = 10, .max_length = 2});
  CHECK(examples_of(loaded) == Examples{{{4, 0}, {4, 0}}, {{6, 7}, {kNo, 7}}});
  CHECK(loaded.counts.truncated == 0);
}

TEST_CASE("a text is all supervised and a completion is tokenized apart with one EOS") {
  CHECK(marked_row(R"({"text": "hi"})") == "«<s>hi</s>»");
  CHECK(examples_of(load(R"({"prompt": "a", "completion": "b"})")) ==
        Examples{{{kBos, 'a', 'b', kEos}, {kNo, kNo, 'b', kEos}}});
  CHECK(marked_row(R"({"prompt": "a", "completion": "b</s>", "text": "unused"})") == "<s>a«b</s>»");
  CHECK(marked_row(R"({"prompt": 1.5, "completion": 42})") == "<s>1.5«42</s>»");
  CHECK(marked_row(R"({"PROMPT": "a", "Completion": true, "input_ids": null})") == "<s>a«true</s>»");
}

TEST_CASE("every form of a conversation has one BOS and trains the answer with the end of its turn") {
  const std::string user = R"({"role": "user", "content": "say 7"})";
  const std::string answer = R"({"role": "assistant", "content": "7"})";
  const std::vector<std::string> rows = {
      R"({"messages": [)" + user + "," + answer + R"(], "prompt": "unused", "tools": null})",
      R"({"Messages": [{"Role": "User", "Content": "say 7"}, {"role": "assistant", "content": 7, "tool_calls": null}]})",
      R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "say "}, {"text": "7"}]}, )" + answer +
          "]}",
      R"({"conversations": [{"from": "human", "value": "say 7"}, {"from": "gpt", "value": "7"}], "system": ""})",
      R"({"prompt": [)" + user + R"(], "completion": [)" + answer + "]}",
      R"({"prompt": [)" + user + R"(], "completion": "7"})",
      R"({"instruction": "say 7", "input": "", "output": "7", "text": "unused"})",
      R"({"instruction": "say 7", "input": null, "output": 7})",
      R"({"instruction": "say 7", "context": "", "response": "7", "category": "qa"})",
      R"({"question": "say 7", "answer": 7})"};
  for (const std::string& row : rows) {
    INFO(row);
    CHECK(marked_row(row) == "<s>user:say 7<end>assistant:«7<end>»");
  }
  CHECK(marked_row("id,messages\n1,\"[{\"\"from\"\": \"\"gpt\"\", \"\"value\"\": 7}]\"", "rows.csv") ==
        "<s>assistant:«7<end>»");
  const LoadedDataset loaded = load(rows.front());
  CHECK(loaded.examples.example(0).labels.back() == kEndOfTurn);
  CHECK(loaded.used_chat_template);
}

TEST_CASE("a second field and a system prompt and tools and weights take their places") {
  CHECK(marked_row(R"({"instruction": "i", "input": "x", "output": "o", "system": "s"})") ==
        "<s>system:s<end>user:i\n\nx<end>assistant:«o<end>»");
  CHECK(marked_row(R"({"instruction": "i", "context": "x", "response": "o"})") ==
        "<s>user:i\n\nx<end>assistant:«o<end>»");
  CHECK(marked_row(R"({"tools": [{"z": 1, "a": 2}], "messages": [{"role": "user", "content": "u"},)"
                   R"({"role": "assistant", "content": null, "tool_calls": [{"name": "f"}]}]})") ==
        R"(<s>[{"z": 1, "a": 2}]user:u<end>assistant:«[{"name": "f"}]<end>»)");
  CHECK(marked_row(R"({"system": "s", "conversations": [{"from": "gpt", "value": "x", "weight": 0},)"
                   R"({"from": "human", "value": "u"}, {"from": "gpt", "value": "y", "weight": 1}]})") ==
        "<s>system:s<end>assistant:x<end>user:u<end>assistant:«y<end>»");
}

TEST_CASE("a number keeps the file's spelling where it is text and stays a number elsewhere") {
  CHECK(marked_row(R"({"prompt": 1.50, "completion": 123456789012345678901234})") ==
        "<s>1.50«123456789012345678901234</s>»");
  const std::string messages =
      R"([{"role": "assistant", "Content": 1E3, "weight": 1.0, "tool_calls": [{"name": "f", "n": 2.50}]}])";
  const std::string expected = R"(<s>assistant:«1E3[{"name": "f", "n": 2.5}]<end>»)";
  CHECK(marked_row(R"({"messages": )" + messages + "}") == expected);
  CHECK(marked_row("id\tmessages\n1\t" + messages, "rows.tsv") == expected);
  CHECK(marked_row(R"({"messages": [{"role": "assistant", "content": [{"type": "text", "text": 1.50}]}]})") ==
        "<s>assistant:«1.50<end>»");
}

TEST_CASE("Alpaca's history comes before the instruction and is trained on") {
  CHECK(marked_row(R"({"instruction": "i", "output": "o", "system": "s", "history": [["q", 0.10]]})") ==
        "<s>system:s<end>user:q<end>assistant:«0.10<end>»user:i<end>assistant:«o<end>»");
  CHECK(marked_row(R"({"instruction": "i", "output": "o", "history": []})") == "<s>user:i<end>assistant:«o<end>»");
  CHECK(marked_row("instruction,output,history\ni,o,", "rows.csv") == "<s>user:i<end>assistant:«o<end>»");
}

TEST_CASE("a tool call in OpenAI's spelling reaches the template as from a server unless it wants that spelling") {
  const auto row = [](const std::string& call) {
    return R"({"messages": [{"role": "user", "content": "u", "tool_calls": []}, {"role": "assistant", "tool_calls": [)" +
           call + "]}]}";
  };
  const std::string spelled = row(R"({"function": {"name": "f", "arguments": "{\"y\":1,\"x\":2}"}})");
  CHECK(marked_row(spelled) ==
        R"(<s>user:u<end>assistant:«[{"function": {"name": "f", "arguments": {"y": 1, "x": 2}}}]<end>»)");
  CHECK(marked_row(row(R"({"arguments": "{x"})")) == R"(<s>user:u<end>assistant:«[{"arguments": "{x"}]<end>»)");

  const auto text_under = [&](const std::string& body) {
    const TempDir folder;
    DatasetOptions options = data_options();
    const auto file = folder.write("t.jinja", "{% for m in messages %}" + body + "<end>{% endfor %}");
    options.load_chat_template = [&] { return ChatTemplate::from_file(file, options.load_tokenizer()); };
    return options.load_tokenizer().decode(load(spelled, options).examples.example(0).input_ids);
  };
  CHECK_THAT(text_under("{{ '>' + m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{% endfor %}"),
             mentions(">f"));
  CHECK_THAT(
      text_under(
          "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name + '>' + c.function.arguments }}{% endfor %}"),
      mentions(R"(>{"y":1,"x":2})"));
}

TEST_CASE("a message that the template leaves out gets one warning") {
  const TempDir folder;
  const auto file = folder.write(
      "t.jinja", "{% for m in messages if m.role in ['user', 'assistant'] %}{{ m.content }}<end>{% endfor %}");
  std::vector<std::string> warnings;
  DatasetOptions options = data_options();
  options.load_chat_template = [&] { return ChatTemplate::from_file(file, options.load_tokenizer()); };
  options.on_warning = [&](const std::string& text) { warnings.push_back(text); };
  std::string rows;
  for (const std::string role : {"user", "tool", "system"})
    rows += R"({"messages": [{"role": ")" + role +
            R"(", "content": "q"}, {"role": "assistant", "content": "a"}]})"
            "\n";
  CHECK(load(rows, options).counts.used == 3);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], mentions("rows.jsonl:2: ") && mentions(R"("system", "tool")") && mentions("(2 rows)"));
}

TEST_CASE("a table's prompt and completion are messages if both spell them") {
  const std::string user = R"([{"role": "user", "content": "u"}])";
  const std::string answer = R"([{"content": "a", "role": "assistant"}])";
  const std::string header = "prompt\tcompletion\n";
  CHECK(marked_row(header + user + "\t" + answer, "rows.tsv") == "<s>user:u<end>assistant:«a<end>»");
  CHECK(marked_row(header + "u\t" + answer, "rows.tsv") == "<s>u«" + answer + "</s>»");
  CHECK_THAT(refusal(header + "[{'role': 'user'}]\t[{'role': 'assistant'}]", data_options(), "rows.tsv"),
             mentions("double quotes"));
}

TEST_CASE("named columns replace prompt and completion in every row") {
  DatasetOptions named = data_options();
  named.prompt_column = "Query";
  named.completion_column = "text";
  const Examples expected = examples_of(load(R"({"prompt": "a", "completion": "b"})"));
  CHECK(examples_of(load(R"({"query": "a", "text": "b", "prompt": "unused"})", named)) == expected);
  CHECK(examples_of(load("text;QUERY\nb;a", named, "rows.csv")) == expected);
  CHECK_THAT(refusal(R"({"q": "a", "text": "b"})", named),
             mentions(R"(rows.jsonl:1: 'Query' is missing or null; the keys are "q", "text")"));
}

TEST_CASE("long examples are cut and those without a target are dropped and both are counted") {
  const auto loaded = load(R"({"input_ids": [1, 2, 3]}
                              {"input_ids": [1, 2, 3, 4], "labels": [-100, -100, 3, 4]}
                              {"input_ids": [1, 2, 3, 4], "labels": [-100, -100, -100, 4]}
                              {"input_ids": [1, 2], "labels": [1, -100]}
                              {"input_ids": []})",
                           {.vocab_size = 10, .max_length = 3});
  CHECK(examples_of(loaded) == Examples{{{1, 2, 3}, {1, 2, 3}}, {{1, 2, 3}, {kNo, kNo, 3}}});
  CHECK(loaded.counts == ExampleCounts{.read = 5, .used = 2, .dropped = 3, .truncated = 1});
}

TEST_CASE("data without any supervised token is refused") {
  CHECK_THAT(refusal(R"({"input_ids": [4, 5], "labels": [-100, -100]})"), mentions("supervised"));
  CHECK_THAT(refusal(R"({"completion": "b", "prompt": ")" + std::string(200, 'x') + "\"}"), mentions("max_length 200"));
  CHECK_THAT(refusal(R"({"messages": [{"role": "user", "content": "u"}]})"), mentions("supervised"));
}

TEST_CASE("joined rows are cut into pieces and lose no token") {
  DatasetOptions options = data_options();
  options.join_rows = true;
  options.max_length = 3;
  const auto loaded = load("{\"text\": \"hi\"}\n{\"text\": \"yo\"}", options);
  const Ids a = {kBos, 'h', 'i'};
  const Ids b = {kEos, kBos, 'y'};
  const Ids c = {'o', kEos};
  CHECK(examples_of(loaded) == Examples{{a, a}, {b, b}, {c, c}});
  CHECK(loaded.counts == ExampleCounts{.read = 3, .used = 3});
}

TEST_CASE("a long text that is read in parts has the ids of the full text") {
  const std::string phrase = GENERATE("to be,  or\n\nto be\n to  be ", "生きる。\n死ぬ。\n", "e");
  SmallTokenizer files{.merges = {{"t", "o"}, {"b", "e"}, {"e", "e"}, {" ", "be"}, {"\n", "\n"}},
                       .added_tokens = "[" + added_token("</s>") + "]",
                       .pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": true})",
                       .post_processor = template_processor("[1, 2]", "[3]"),
                       .files = {{"tokenizer_config.json", R"({"eos_token": "</s>"})"}}};
  if (GENERATE(false, true)) {
    files.model_fields = R"("vocab": {"?": 0, "▁": 1, "t": 2, "o": 3, "to": 4, "▁to": 5, "▁▁": 6},
                            "merges": ["t o", "▁ to", "▁ ▁"], "unk_token": "?",)";
    files.pre_tokenizer = files.decoder = R"({"type": "Metaspace", "prepend_scheme": "first", "split": false})";
  }
  const Tokenizer tokenizer = files.load();
  std::string text;
  while (text.size() < 100'000) text += phrase;
  Ids expected = tokenizer.encode(text);
  expected.push_back(*tokenizer.eos_id());

  const auto loaded = load(text,
                           {.load_tokenizer = [&]() -> const Tokenizer& { return tokenizer; },
                            .vocab_size = 300,
                            .max_length = 1'000'000,
                            .join_rows = true,
                            .threads = 2},
                           "book.txt");
  CHECK((loaded.examples.example(0).input_ids == expected));
}

TEST_CASE("a bad row is named with its file and line") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"input_ids": [1, 2)", "invalid JSON"},
      {R"({"text": "a"} {"text": "b"})", "invalid JSON"},
      {R"({"text": "\ud800"})", "invalid JSON"},
      {"{\"text\": \"a\xFF\"}", "not valid UTF-8"},
      {R"({"input_ids": )" + std::string(200'000, '['), "nested"},
      {"[1, 2]", "must be a JSON object"},
      {R"({"text": [7]})", "'text' must be a string, not [7]"},
      {R"({"input_ids": "1 2"})", "must be a list"},
      {R"({"input_ids": [1, 2.5]})", "2.5"},
      {R"({"input_ids": [1, 4294967297]})", "4294967297"},
      {R"({"input_ids": [1, 18446744073709551615]})", "18446744073709551615"},
      {R"({"input_ids": [1, 260]})", "token 260"},
      {R"({"input_ids": [1, -100]})", "token -100"},
      {R"({"input_ids": [1, 2], "labels": [1, 260]})", "label 260"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "label -1"},
      {R"({"input_ids": [1, 2], "labels": [2]})", "1 labels for 2 input_ids"},
      {R"({"input_ids": [1, 2], "attention_mask": [1]})", "1 values for 2 input_ids"},
      {R"({"input_ids": [1, 2], "attention_mask": [1, 2]})", "only 0 and 1"},
      {R"({"Text": "a", "TEXT": "b"})", "another letter case"},
      {R"({"prompt": "a", "completion": null})", R"("completion" (null), but it needs)"},
      {R"({"q": "a", "r": "b"})", "prompt_column"},
      {R"({"messages": []})", "'messages' has no messages"},
      {R"({"messages": "[{'role': 'user'}]"})", "double quotes"},
      {R"({"messages": ["hi"]})", "message 1 of 'messages' must be a JSON object"},
      {R"({"messages": [{"content": "a"}]})", "'role' is missing"},
      {R"({"prompt": [{"role": "user", "content": null}], "completion": "b"})", "'content' is missing or null"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})", "only text"},
      {R"({"conversations": [{"from": "narrator", "value": "a"}]})", "'narrator'"},
      {R"({"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]})", "'weight'"},
      {R"({"instruction": "a", "output": "b", "history": ["q", "r"]})", "[request, answer] pairs"},
      {R"({"instruction": "a", "output": "b", "history": [["q", null]]})", "'history' must be a string, not null"},
      {R"({"question": "a", "answer": "b", "tools": {"name": "f"}})", "'tools' must be a list"},
  };
  for (const auto& [row, problem] : cases) {
    CHECK_THAT(refusal("{\"input_ids\": [1, 2]}\r\n\r\n" + row + "\n"),
               mentions("rows.jsonl:3: ") && mentions(problem));
  }
}

TEST_CASE("threads change neither the examples nor which bad row is named") {
  const std::string rows = numbered_rows(std::vector(9000, 2));
  const Examples expected = examples_of(load(rows, {.vocab_size = 9000, .max_length = 2}));
  REQUIRE(expected.size() == 9000);
  for (TokenId row = 0; row < 9000; row += 999) CHECK(expected[row].input_ids == Ids{row, row});
  CHECK((examples_of(load(rows, {.vocab_size = 9000, .max_length = 2, .threads = 3})) == expected));
  CHECK_THAT(refusal(rows + "\xFF", {.vocab_size = 8000, .max_length = 2, .threads = GENERATE(1, 3)}),
             mentions("rows.jsonl:8001: token 8000"));
}

TEST_CASE("text needs a tokenizer that has EOS and fits the model") {
  const std::string row = R"({"text": "a"})";
  DatasetOptions options = data_options();
  options.vocab_size = kEos;
  CHECK_THAT(refusal(row, options), mentions("rows.jsonl:1: token 257"));
  options.load_tokenizer = [] { return SmallTokenizer{}.load(); };
  CHECK_THAT(refusal(row, options), mentions("eos_token"));
  options.load_tokenizer = [] { return Tokenizer(TempDir().path()); };
  CHECK_THAT(refusal(row, options), mentions("rows.jsonl:1: ") && mentions("tokenizer.json"));
  options.load_tokenizer = nullptr;
  CHECK_THAT(refusal(row, options), mentions("no tokenizer"));
}

}  // namespace
}  // namespace fp8train::test
