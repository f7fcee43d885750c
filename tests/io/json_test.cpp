#include "io/json.hpp"

#include "fp8train/error.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

TEST_CASE("JSON may have a BOM and CRLF") {
  CHECK(parse_json("\xef\xbb\xbf{\r\n\"a\": 1\r\n}\r\n", "f").at("a").get<int>() == 1);
}

TEST_CASE("broken JSON is named by file and line") {
  const auto [text, line] = GENERATE(table<std::string, std::string>({
      {"", "10"},
      {"{\"a\": [1, 2\n\n", "10"},
      {"{\n\"a\": 1,\n}", "12"},
      {"{\n\"a\": \"open\n\"b\": 1}", "11"},
      {"{\n\"a\": \"\xff\"}", "11"},
      {"[\n\n1e999]", "12"},
      {"{}\n{}", "11"},
      {std::string("{}\n\0{}", 6), "11"},
      {"\n" + std::string(200'000, '['), "11"},
  }));
  CAPTURE(text.substr(0, 20));
  CHECK_THROWS_AS(parse_json(text, "rows.jsonl", 10), InputError);
  CHECK_THROWS_WITH(parse_json(text, "rows.jsonl", 10), mentions("rows.jsonl:" + line + ": "));
}

TEST_CASE("nesting is limited but brackets in strings do not count") {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  CHECK_NOTHROW(parse_json(nested(kMaxJsonDepth), "f"));
  CHECK_THROWS_WITH(parse_json(nested(kMaxJsonDepth + 1), "f"), mentions("nested"));
  CHECK_NOTHROW(parse_json("\"\\\"" + std::string(1000, '[') + "\"", "f"));
}

TEST_CASE("too many values or bytes are refused before they are parsed") {
  const std::string commas(kMaxJsonValues, ',');
  CHECK_THROWS_WITH(parse_json("\n[" + commas, "f"), "f:2: the JSON has more than 10000000 values");
  CHECK_NOTHROW(check_json_limits("[\"" + commas + "\"]", "f", 1));

  std::string zeros = "[";
  for (std::size_t i = 0; i < kMaxJsonValues; ++i) zeros += "0,";
  CHECK_THROWS_WITH(parse_ordered_json(zeros + "0]", "f"), mentions("more than 10000000 values"));

  const test::TempDir dir;
  const std::filesystem::path file = dir.write("config.json", "{}");
  std::filesystem::resize_file(file, kMaxJsonBytes + 1);
  CHECK_THROWS_WITH(read_json(file), mentions("config.json: too large; the limit for this file is 134217728 bytes"));
}

TEST_CASE("Python's spellings are told what JSON has for them") {
  CHECK_THROWS_WITH(parse_json(R"({"a": NaN})", "f"), mentions("null for NaN"));
  CHECK_THROWS_WITH(parse_json("[None]", "f"), mentions("null for NaN and None"));
  CHECK_THROWS_WITH(parse_json("{'a': 1}", "f"), mentions("double quotes"));
}

TEST_CASE("fields are read by type") {
  const Json json = parse_json(R"({"n": 5e8, "x": 2, "on": true, "s": "a", "none": null, "o": {"list": [1]}})", "f");
  const JsonFields fields(json, "f");
  CHECK(fields.get<std::int64_t>("n") == 500'000'000);
  CHECK(fields.get<double>("x") == 2);
  CHECK(fields.get<bool>("on"));
  CHECK(fields.get<std::string>("s") == "a");
  CHECK(fields.get_or<std::int64_t>("none", 7) == 7);
  CHECK(fields.object("o").array("list").size() == 1);
}

TEST_CASE("a wrong field is named with its path and value") {
  const Json json = parse_json(R"({"o": {"n": "twelve"}, "half": 1.5, "huge": 18446744073709551615})", "f");
  const JsonFields fields(json, "config.json");
  CHECK_THROWS_WITH(fields.object("o").get<std::int64_t>("n"), "config.json: 'o.n' must be an integer, not \"twelve\"");
  CHECK_THROWS_WITH(fields.get<bool>("absent"), "config.json: 'absent' is missing");
  CHECK_THROWS_AS(fields.get<std::int64_t>("half"), InputError);
  CHECK_THROWS_AS(fields.get<std::int64_t>("huge"), InputError);
  CHECK_THROWS_AS(fields.get<std::string>("half"), InputError);
  CHECK_THROWS_AS(fields.array("o"), InputError);
  CHECK_THROWS_AS(JsonFields(json.at("half"), "f"), InputError);
}

TEST_CASE("a long value is shortened between characters") {
  std::string text;
  for (int i = 0; i < 100; ++i) text += "é";
  CHECK(describe(text) == "\"" + text.substr(0, 58) + "...");
}

}  // namespace
}  // namespace fp8train
