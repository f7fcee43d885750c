// Rows of preference data, in the forms that data sets publish.
#include <fmt/core.h>

#include <set>
#include <string>
#include <vector>

#include "data/split.hpp"
#include "data/support.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

DatasetOptions pair_options() {
  DatasetOptions options = data_options();
  options.pairs = true;
  options.max_length = 80;
  return options;
}

std::vector<std::string> sides_of(const std::string& rows, const DatasetOptions& options = pair_options(),
                                  const std::string& name = "rows.jsonl") {
  std::vector<std::string> texts;
  for (const Example& example : examples_of(load(rows, options, name))) texts.push_back(marked(example));
  return texts;
}

/// With Q, X and Y for a user's message and two of the assistant.
std::string with_messages(const std::string& row) {
  std::string text;
  for (const char letter : row) {
    text += letter == 'Q'   ? R"({"role": "user", "content": "q"})"
            : letter == 'X' ? R"({"role": "assistant", "content": "x"})"
            : letter == 'Y' ? R"({"role": "assistant", "content": "y"})"
                            : std::string(1, letter);
  }
  return text;
}

TEST_CASE("each side of a pair of strings is a prompt with its completion") {
  const std::vector<std::string> expected = {"<s>q«x</s>»", "<s>q«y</s>»"};
  CHECK(sides_of(R"({"prompt": "q", "chosen": "x", "rejected": "y"})") == expected);
  CHECK(sides_of("Rejected,Chosen,Prompt\ny,x,q\n", pair_options(), "rows.csv") == expected);
  DatasetOptions named = pair_options();
  named.prompt_column = "query";
  CHECK(sides_of(R"({"query": "q", "chosen": "x", "rejected": "y"})", named) == expected);
}

TEST_CASE("every spelling of a conversation with two answers gives the same pair") {
  const std::string row = GENERATE(
      R"({"prompt": [Q], "chosen": [X], "rejected": [Y]})", R"({"prompt": [Q], "chosen": "x", "rejected": "y"})",
      R"({"prompt": "q", "chosen": [X], "rejected": "y"})", R"({"chosen": [Q, X], "rejected": [Q, Y]})",
      R"({"prompt": "q", "chosen": [Q, X], "rejected": [Q, Y], "messages": [Q, X]})",
      R"({"chosen": [Q, X], "rejected": [Q, Y], "messages": [Q, X]})",
      R"({"messages": [Q], "chosen": X, "rejected": Y})",
      R"({"system": "", "question": "q", "chosen": "x", "rejected": "y"})",
      R"({"instruction": "q", "input": "", "chosen": "x", "rejected": "y"})",
      R"({"input": "q", "chosen": "x", "rejected": "y"})",
      R"({"conversations": [{"from": "human", "value": "q"}], "chosen": {"from": "gpt", "value": "x"}, "rejected": Y})");
  CAPTURE(row);
  DatasetOptions options = pair_options();
  options.on_warning = [](const std::string& warning) { FAIL(warning); };
  CHECK(sides_of(with_messages(row), options) ==
        sides_of(with_messages("{\"messages\": [Q, X]}\n{\"messages\": [Q, Y]}"), data_options()));
}

TEST_CASE("the answers that two conversations share are context") {
  CHECK(sides_of(with_messages(R"({"chosen": [Q, Y, Q, X], "rejected": [Q, Y, Q, Y]})")) ==
        sides_of(with_messages(R"({"prompt": [Q, Y, Q], "chosen": [X], "rejected": [Y]})")));
  CHECK(sides_of(R"({"chosen": "Human: q\n\nAssistant: no x", "rejected": "Human: q\n\nAssistant: no y"})") ==
        std::vector<std::string>{"<s>Human: q\n\nAssistant:« no x</s>»", "<s>Human: q\n\nAssistant:« no y</s>»"});
}

TEST_CASE("a text beside entire conversations adds no turn to them, and is named unless it repeats one") {
  const std::string prompt = GENERATE("q ", "other");
  DatasetOptions options = pair_options();
  std::string warnings;
  options.on_warning = [&](const std::string& warning) { warnings += warning; };
  const std::string sides = with_messages(R"("chosen": [Q, Y, Q, X], "rejected": [Q, Y, Q, Y])");
  CHECK(sides_of(fmt::format(R"({{"prompt": "{}", {}}})", prompt, sides), options) == sides_of('{' + sides + '}'));
  CHECK((warnings.find("\"prompt\"") != std::string::npos) == (prompt == "other"));
}

TEST_CASE("a row that is no pair is refused with what it lacks") {
  const DatasetOptions options = pair_options();
  CHECK_THAT(refusal(R"({"prompt": "q", "completion": "x"})", options), mentions("'chosen' and 'rejected'"));
  CHECK_THAT(refusal(R"({"prompt": "q", "chosen": "x", "rejected": null})", options), mentions("task dpo needs"));
  CHECK_THAT(refusal("some text\n", options, "rows.txt"), mentions("task dpo needs"));
  CHECK_THAT(refusal(R"({"query": "q", "chosen": "the x", "rejected": "the y"})", options), mentions("prompt_column"));
  CHECK_THAT(refusal(with_messages(R"({"chosen": [X], "rejected": [Y]})"), options), mentions("common start"));
  CHECK_THAT(refusal(R"({"prompt": "q", "chosen": "x", "rejected": "y", "images": ["a"]})", options),
             mentions("multimodal"));
}

TEST_CASE("a pair is dropped or cut as one") {
  DatasetOptions options = pair_options();
  options.max_length = 5;
  LoadedDataset data = load(R"({"prompt": "q", "chosen": "x", "rejected": " "}
                               {"prompt": "q", "chosen": "x", "rejected": "x"}
                               {"prompt": "q", "chosen": "same x", "rejected": "same y"}
                               {"prompt": "too long", "chosen": "x", "rejected": "y"}
                               {"prompt": "q", "chosen": "x", "rejected": "longer"}
                               {"prompt": "q", "chosen": "x", "rejected": "y"})",
                            options);
  group_into_pairs(data);
  CHECK(data.counts == ExampleCounts{.read = 6, .used = 2, .dropped = 4, .truncated = 1});
  CHECK(data.examples.size() == 2);
  CHECK(collate(data.examples, {.examples = {0}}).lengths == std::vector<std::int32_t>{4, 5});
}

TEST_CASE("validation_split keeps all pairs of a prompt on one side") {
  std::string rows;
  for (int row = 0; row < 30; ++row)
    rows += fmt::format(R"({{"prompt": "{}", "chosen": "x{}", "rejected": "y{}"}})", row % 10, row / 20, row) + '\n';
  const Datasets sets = hold_out(load(rows, pair_options()), 0.3, GENERATE(1, 2, 3), /*pairs=*/true);
  REQUIRE(sets.validation);
  CHECK(sets.validation->examples.example_count() == 18);  // Three prompts of three pairs.
  std::set<TokenId> trained;
  for (const Example& example : examples_of(sets.train)) trained.insert(example.input_ids[1]);
  for (const Example& example : examples_of(*sets.validation)) CHECK(!trained.contains(example.input_ids[1]));
}

}  // namespace
}  // namespace fp8train::test
