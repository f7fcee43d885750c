// Rows as a model is asked them.
#include "data/question.hpp"

#include "data/support.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

data::Question question_of(const std::string& row, const DatasetOptions& options = data_options()) {
  data::RowEncoder encoder(options);
  return data::read_question({.line = 7, .content = data::JsonText{row}}, "rows.jsonl", encoder);
}

/// As "role:content|role:content => answer".
std::string asked(const std::string& row, const DatasetOptions& options = data_options()) {
  const data::Question question = question_of(row, options);
  std::string text;
  for (const OrderedJson& message : question.messages)
    text += (text.empty() ? "" : "|") + message["role"].get<std::string>() + ":" + message.value("content", "");
  return question.answer ? text + " => " + *question.answer : text;
}

TEST_CASE("a row of each format is asked without its last answer") {
  const std::string user = R"({"role": "user", "content": "q"})";
  const std::string answer = R"({"role": "assistant", "content": "a"})";
  const std::vector<std::string> rows = {
      R"({"messages": [)" + user + "," + answer + "]}",
      R"({"prompt": "other", "messages": [)" + user + "," + answer + "]}",
      R"({"prompt": [)" + user + R"(], "completion": [)" + answer + "]}",
      R"({"prompt": "q", "chosen": [)" + user + "," + answer + R"(], "rejected": "b"})",
      R"({"chosen": [)" + user + "," + answer + R"(], "rejected": []})",
      R"({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]})",
      R"({"prompt": "q", "completion": "a"})",
      R"({"prompt": "q", "chosen": "a", "rejected": "b"})",
      R"({"prompt": "other", "instruction": "q", "response": "a"})",
      R"({"Question": "q", "Answer": "a", "text": "q a"})",
  };
  for (const std::string& row : rows) {
    CAPTURE(row);
    CHECK(asked(row) == "user:q => a");
  }
  CHECK(asked(R"({"system": "s", "history": [["p", "b"]], "instruction": "q", "input": "i", "output": 4.50})") ==
        "system:s|user:p|assistant:b|user:q\n\ni => 4.50");
}

TEST_CASE("a preference row is asked what DPO takes for its prompt") {
  const std::string turns = R"("conversations": [{"from": "human", "value": "q"}])";
  for (const std::string& row : std::vector<std::string>{
           R"({"input": "q", "chosen": "a", "rejected": "b"})", R"({"question": "q", "chosen": "a"})",
           "{" + turns + R"(, "chosen": {"from": "gpt", "value": "a"}, "rejected": {"from": "gpt", "value": "b"}})",
           R"({"chosen": "[{\"role\": \"user\", \"content\": \"q\"}, {\"role\": \"ai\", \"content\": \"a\"}]"})"}) {
    CAPTURE(row);
    CHECK(asked(row) == "user:q => a");
    CHECK(question_of(row).unused_keys.empty());
  }
  CHECK(asked(R"({"chosen": "\n\nHuman: q\n\nAssistant: a", "rejected": "\n\nHuman: q\n\nAssistant: b"})") ==
        "user:\n\nHuman: q\n\nAssistant: =>  a");
}

TEST_CASE("a question lists the keys that it does not use") {
  using Keys = std::vector<std::string>;
  CHECK(question_of(R"({"question": "q", "choices": ["a"], "answer": 0, "note": ""})").unused_keys == Keys{"choices"});
  CHECK(question_of(R"({"prompt": "q", "chosen": "a", "rejected": "b", "score": 1})").unused_keys == Keys{"score"});
}

TEST_CASE("a row needs no answer to be asked") {
  for (const std::string row : {R"({"messages": [{"role": "user", "content": "q"}]})", R"({"prompt": "q"})",
                                R"({"prompt": "q", "completion": ""})", R"({"instruction": "q", "output": null})",
                                R"({"question": "q", "answer": ["a", "b"]})", R"({"text": "q", "prompt": ""})"}) {
    CAPTURE(row);
    CHECK(asked(row) == "user:q");
    CHECK(question_of(row).plain_prompt() == "q");
  }
  CHECK_FALSE(question_of(R"({"prompt": "q", "system": "s"})").plain_prompt());
}

TEST_CASE("a question has the tokens that training puts before its answer") {
  const std::string row = R"({"tools": [{"name": "f"}], "system": "s", "messages": [{"role": "user", "content": "q"},)"
                          R"({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]},)"
                          R"({"role": "tool", "content": "t"}, {"role": "assistant", "content": "z"}]})";
  Example trained = examples_of(load(row)).at(0);
  const Ids prompt(trained.input_ids.begin(), trained.input_ids.end() - 2);
  CHECK(question_of(row).encode(data_options().load_chat_template()) == prompt);

  trained.input_ids.back() = trained.labels.back() = kEos;
  const data::Question of_ids =
      question_of(OrderedJson{{"input_ids", trained.input_ids}, {"labels", trained.labels}}.dump());
  CHECK(of_ids.ids == prompt);
  CHECK(of_ids.answer == "z");
  CHECK(question_of(R"({"input_ids": [1, 2]})").ids == Ids{1, 2});
}

TEST_CASE("named columns are asked, and a row with nothing to ask names its line") {
  DatasetOptions options = data_options();
  options.prompt_column = "in";
  options.completion_column = "out";
  CHECK(asked(R"({"prompt": "other", "in": "q", "out": "a"})", options) == "user:q => a");
  CHECK_THROWS_WITH(asked(R"({"prompt": "q"})", options), mentions("rows.jsonl:7: the row's keys are"));
  CHECK_THROWS_WITH(asked(R"({"in": "q"})"), mentions("--prompt-column"));
  CHECK_THROWS_WITH(asked(R"({"messages": [{"role": "assistant", "content": "a"}]})"),
                    mentions(":7: there is nothing"));
}

TEST_CASE("an exact match ignores reasoning and outer white space, and nothing else") {
  CHECK(data::is_exact_match("<think>hm</think>\n\nls -l\n", " ls -l"));
  CHECK_FALSE(data::is_exact_match("ls  -l", "ls -l"));
  CHECK_FALSE(data::is_exact_match("Yes", "yes"));
}

}  // namespace
}  // namespace fp8train::test
