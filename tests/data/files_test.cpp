// File types, as people save them.
#include <sys/stat.h>

#include <random>

#include "data/records.hpp"
#include "data/support.hpp"
#include "fp8train/error.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

using namespace std::string_literals;

struct File {
  std::string name;
  std::string content;
  /// A part of the one warning, or of the error.
  std::string message;
  std::string encoding;
};

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::string latin1(const std::string& text) { return replaced(text, "ô", "\xF4"); }

std::string utf16(const std::string& text) {
  std::string bytes;
  for (const char c : latin1(text)) bytes += {c, '\0'};
  return bytes;
}

const std::string kBom = "\xEF\xBB\xBF";
const std::string kFirst = R"({"prompt": "Côte?", "completion": " a; \"b\", c]"})";
const std::string kSecond = R"({"prompt": "007", "completion": "one\ntwo"})";
const std::string kLines = kFirst + "\n" + kSecond + "\n";
const std::string kBody = "Côte?,\" a; \"\"b\"\", c]\"\n007,\"one\ntwo\"\n";
const std::string kCsv = "prompt,completion\n" + kBody;
const std::string kTsv = "prompt\tcompletion\nCôte?\t a; \"b\", c]\n007\t\"one\ntwo\"";

TEST_CASE("files as people save them give the same examples") {
  const std::vector<File> files = {
      {"a.jsonl", kBom + replaced(kLines, "\n", "\r\n")},
      {"a.jsonl", "\n" + kFirst + "\n \t\r\n\n" + kBom + kSecond},
      {"a.jsonl", kFirst + std::string(200'000, ' ') + "\n" + kSecond},
      {"a.jsonl", "\xFF\xFE" + utf16(kLines)},
      {"a.jsonl", utf16(kLines), "", "utf-16le"},
      {"a.jsonl", latin1(kLines), "", "windows-1252"},
      {"a.jsonl", kBom + kLines, "", "windows-1252"},
      {"a.json", kLines},
      {"a.txt", kLines},
      {"a", kLines},
      {"a.json", "[" + kFirst + "," + kSecond + "]"},
      {"a.json",
       kBom + "\n[\n  " + replaced(kFirst, "{", "{\n") + ",\n" + std::string(70'000, ' ') + kSecond + ",\n]\n"},
      {"a.json", replaced(kLines, "{", "{\r\n  ")},
      {"a.jsonl.gz", gzipped(kLines)},
      {"a.jsonl", gzipped(kFirst + "\n") + gzipped(kSecond)},
      {"a.csv", kCsv},
      {"a.CSV.GZ", gzipped(kBom + replaced(kCsv, "\n", "\r\n"))},
      {"a.csv", replaced(kCsv, "\n", "\r")},
      {"a.csv.gz", gzipped(latin1(kCsv)), "", "latin1"},
      {"a.csv", "\"Prompt\"; COMPLETION \n" + replaced(replaced(kBody, "?,", "?;"), "7,", "7;")},
      {"a.csv", "prompt|completion\n" + replaced(replaced(kBody, "?,", "?|"), "7,", "7|")},
      {"a.csv", "My \"data,,\n\n" + kCsv, "a.csv:3: this is the header"},
      {"a.csv", "Text\n\n" + kCsv, "a.csv:3: this is the header"},
      {"a.csv", "Conversations,,\n,,\n" + kCsv, "a.csv:3: this is the header"},
      {"a.csv", "sep=,\n" + kCsv, "a.csv:2: this is the header"},
      {"a.csv", ",,\nprompt,completion,,\n\n,,\n" + replaced(kBody, "\"\n", "\",,\n") + " , \nprompt,completion,,\n"},
      {"a.csv", ",prompt,completion,input_ids\n0," + replaced(kBody, "\n007", ",\n1,007")},
      {"a.csv", kCsv + kBom + "\"prompt\", completion\n"},
      {"a.txt", kCsv},
      {"a.tsv", kTsv},
      {"a.csv", kTsv},
      {"a.txt", "\xFF\xFE" + utf16(replaced(kTsv, "\n", "\r\n"))},
  };
  const Examples expected = examples_of(load(kLines));
  REQUIRE(expected.size() == 2);
  for (const File& file : files) {
    INFO("file " << &file - files.data() << ", " << file.name);
    std::string warnings;
    DatasetOptions options = data_options();
    options.encoding = file.encoding;
    options.on_warning = [&](const std::string& warning) { warnings += warning; };
    CHECK(examples_of(load(file.content, options, file.name)) == expected);
    CHECK_THAT(warnings, mentions(file.message));
    CHECK(warnings.empty() == file.message.empty());
  }
}

TEST_CASE("plain text and a table of one column have a row on each line") {
  const Examples expected = examples_of(load(R"({"text": "[1] a, b"}
                                                {"text": "\"Go\" he said"})"));
  CHECK(examples_of(load("[1] a, b\r\n\r\n\"Go\" he said", data_options(), "a.txt")) == expected);
  CHECK(examples_of(load("Text\n[1] a, b\n\"Go\" he said\n", data_options(), "a.csv")) == expected);
}

TEST_CASE("prose that has a column's name is still prose") {
  for (const char* text : {"Text, as we know it\nends", "first\n\ttext", "Title\nquestion,answer"})
    CHECK(load(text, data_options(), "a.txt").counts.used == 2);
}

TEST_CASE("any cells that a spreadsheet quotes come back as they were") {
  std::mt19937 random(1);
  const std::string separator = GENERATE(",", ";", "\t");
  const std::vector<std::pair<std::string, std::string>> pieces = {
      {"x", "x"}, {"\"\"", "\\\""}, {",", ","}, {";", ";"}, {"\t", "\\t"}, {"\r\n", "\\n"}, {" ", " "}, {"é", "é"}};
  std::string table = "prompt" + separator + "completion\n";
  std::string lines;
  while (table.size() < 70'000) {  // Past the end of a chunk.
    for (const bool is_prompt : {true, false}) {
      table += "\"";
      lines += is_prompt ? R"({"prompt": ")" : R"(, "completion": ")";
      for (auto count = random() % 80; count > 0; --count) {
        const auto& [in_table, in_json] = pieces[random() % pieces.size()];
        table += in_table;
        lines += in_json;
      }
      table += is_prompt ? "\"" + separator : ".\"\r\n";
      lines += is_prompt ? "\"" : ".\"}\n";
    }
  }
  CHECK((examples_of(load(table, data_options(), "a.csv")) == examples_of(load(lines))));
}

TEST_CASE("a file that cannot be read is told why and where") {
  const std::string packed = gzipped(kLines);
  const std::vector<File> files = {
      {"a.jsonl", "\n \n", "a.jsonl: the file has no rows"},
      {"a.json", "[]", "a.json: the file has no rows"},
      {"a.csv", "prompt,completion\n", "a.csv: the file has no rows"},
      {"a.txt", "", "a.txt: the file has no rows"},
      {"a.json", "[" + kFirst + ",\n" + kSecond, "a.json:2: invalid JSON: the file ends before"},
      {"a.json", "[" + kFirst + "\n" + kSecond + "]", "a.json:2: invalid JSON: a ','"},
      {"a.json", "[" + kFirst + "]\nx", "a.json:2: invalid JSON: more follows"},
      {"a.json", "[" + kFirst + ",\n{\n\"text\": \"a}\n]", "a.json:3: invalid JSON"},
      {"a.json", "[" + kFirst + ",\n7]", "a.json:2: a row must be a JSON object, not 7"},
      {"a.json", "[" + kFirst + ",\n,]", "a.json:2: invalid JSON"},
      {"a.json", "{\n\"data\": [" + kFirst + "]}", R"(a.json:1: the row's keys are "data")"},
      {"a.csv", kCsv + "a,b,c\n", "a.csv:5: the row has 3 cells, but the header names 2"},
      {"a.csv", "prompt,completion,\na,b,c\n", "a.csv:2: the row has 3 cells"},
      {"a.csv", kCsv + "a\n", R"(a.csv:5: the row's keys are "prompt")"},
      {"a.csv", kCsv + "a,\"b\nc,d\n", "a.csv:5: a quote in this row is never closed"},
      {"a.csv", kCsv + "a,\"b \"c\"\"\n", "a.csv:5: text follows the quote"},
      {"a.tsv", "prompt\tcompletion\na\t\"b\nc\t\"d\"\n", "a.tsv:2: text follows the quote"},
      {"a.csv", kCsv + std::string(20'000, ','), "a.csv:5: the row has more than 16384 cells"},
      {"a.csv", "text," + std::string(70'000, 'x') + "\na,b\n", "a.csv:1: the header does not end within"},
      {"a.csv", "q,r\na,b\n", "a.csv:1: no header is found: the table starts with 'q,r'"},
      {"a.csv", "text,text\na,b\n", "a.csv:1: two columns are named 'text'"},
      {"a.csv", "\xCF\xF0\xE8\xE2\xE5\xF2\n" + kCsv, "a.csv:1: this is not valid UTF-8"},
      {"a.csv", "x\n\xFF\n" + kCsv, "a.csv:2: this is not valid UTF-8"},
      {"a.jsonl", kLines + latin1(kFirst), "a.jsonl:3: this is not valid UTF-8"},
      {"a.jsonl.gz", packed.substr(0, packed.size() - 4), "a.jsonl.gz: the gzip file is cut off"},
      {"a.jsonl.gz", packed.substr(0, packed.size() - 8) + "12345678", "a.jsonl.gz: the gzip file is damaged"},
      {"a.jsonl.gz", packed + kLines, "a.jsonl.gz: the gzip file is damaged"},
      {"a.jsonl.gz", packed + "x" + std::string(100'000, ' ') + packed, "a.jsonl.gz: the gzip file is damaged"},
      {"a.csv", latin1(kCsv), "a.csv:2: this is not valid UTF-8; set the key 'encoding'"},
      {"a.jsonl", utf16(kLines), "a.jsonl:1: there is a zero byte, so this is not UTF-8 text; set the key 'encoding'"},
      {"a.gz", gzipped("PAR1"), "gzipped Parquet file; unpack it"},
      {"a.gz", gzipped("ARROW1"), "gzipped Arrow file; unpack it"},
      {"a.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {"a.xlsx", "PK\x03\x04", "save the sheet as CSV"},
      {"a.xls", "\xD0\xCF\x11\xE0", "save the sheet as CSV"},
      {"a.jsonl.zst", "\x28\xB5\x2F\xFD", "zstd"},
      {"a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {"a.bin", "\x01\x02\x03\0\0\0\x07"s, "a.bin:1: there is a zero byte"},
  };
  for (const File& file : files) CHECK_THAT(refusal(file.content, data_options(), file.name), mentions(file.message));
}

TEST_CASE("the token cache tells encodings apart") {
  const TempDir folder;
  const std::vector files{folder.write("a.txt", "\xE8\xF8")};
  DatasetOptions options = data_options();
  options.cache = folder.path() / "cache";
  for (const auto& [encoding, text] : {std::pair{"cp1252", "èø"}, {"cp1250", "čř"}}) {
    options.encoding = encoding;
    CHECK(examples_of(load_dataset(files, options)) == examples_of(load(text, data_options(), "a.txt")));
  }
}

TEST_CASE("the key encoding never turns a UTF-8 file into other text") {
  const auto read_as = [](const std::string& encoding, const std::string& bytes) {
    DatasetOptions options = data_options();
    options.encoding = encoding;
    return examples_of(load(bytes, options, "a.txt"));
  };
  const std::string blank_lines(70'000, '\n');
  CHECK_THROWS_WITH(read_as("cp1252", "naïve\n"), mentions("a.txt: this is valid UTF-8"));
  CHECK_THROWS_WITH(read_as("cp1252", "one\n" + blank_lines + "naïve\n"), mentions("this is valid UTF-8"));
  CHECK_THROWS_WITH(read_as("utf-16le", "one\ntwo\n"), mentions("this is valid UTF-8"));

  CHECK(read_as("cp1252", "plain\n") == read_as("", "plain\n"));
  CHECK(read_as("cp1252", "caf\xE9") == read_as("", "café"));
  CHECK(read_as("cp1252", "\xEF\xBB\xBFnaïve\n") == read_as("", "naïve\n"));
  CHECK(read_as("utf8", "naïve\n") == read_as("", "naïve\n"));
  CHECK(read_as("iso-2022-jp", "\x1B$BF|\x1B(B\n") == read_as("", "日\n"));
}

TEST_CASE("a row beyond the limit is refused before the rest of it is unpacked") {
  const std::string mebibyte = gzipped(std::string(1 << 20, 'x'));
  std::string packed = gzipped(kLines + R"({"text": ")");
  for (std::size_t size = 0; size <= data::kMaxRowBytes; size += 1 << 20) packed += mebibyte;
  CHECK_THAT(refusal(packed + "not gzip"), mentions("rows.jsonl:3: the row that starts here has more than 64 MiB"));
}

TEST_CASE("a pipe or a folder in place of a file is told what to do") {
  const TempDir folder;
  const std::filesystem::path pipe = folder.path() / "rows.jsonl";
  REQUIRE(mkfifo(pipe.c_str(), S_IRWXU) == 0);
  CHECK_THROWS_WITH(load_dataset(std::vector{pipe}, data_options()), mentions("a pipe") && mentions("to a file"));
  CHECK_THROWS_WITH(load_dataset(std::vector{folder.path()}, data_options()), mentions("a folder; name a file"));
}

TEST_CASE("several files are read in order with one tokenizer and progress to their end") {
  const TempDir folder;
  DatasetOptions options = data_options();
  int loads = 0;
  options.load_tokenizer = [&] {
    ++loads;
    return data_options().load_tokenizer();
  };
  std::vector<std::int64_t> progress;
  options.on_progress = [&](std::int64_t done, std::int64_t total) { progress.push_back(done * 100 / total); };
  std::vector files{folder.write("b.jsonl", R"({"text": "b"})"), folder.write("a b é.txt", "a")};
  CHECK(examples_of(load_dataset(files, options)) == examples_of(load("{\"text\": \"b\"}\n{\"text\": \"a\"}")));
  CHECK(loads == 1);
  CHECK(std::ranges::is_sorted(progress));
  CHECK(progress.front() == 0);
  CHECK(progress.back() == 100);

  files.push_back(folder.path() / "absent.jsonl");
  CHECK_THROWS_WITH(load_dataset(files, options), mentions("absent.jsonl"));
}

}  // namespace
}  // namespace fp8train::test
