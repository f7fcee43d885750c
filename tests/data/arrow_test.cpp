// Parquet and Arrow files. tests/reference/make_arrow_fixtures.py writes the fixtures.
#include <cstring>

#include "data/arrow_records.hpp"
#include "data/support.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

std::filesystem::path arrow_fixture(const std::string& name) { return source_path("tests/fixtures/arrow") / name; }

std::string arrow_bytes(const std::string& name) { return read_file(arrow_fixture(name)); }

std::string arrow_refusal(const std::string& bytes) { return refusal(bytes, data_options(), "a.bin"); }

TEST_CASE("Parquet and Arrow files give the examples of JSON Lines whatever their names") {
  const std::string name = GENERATE("rows.parquet", "zstd.parquet", "dictionary.parquet", "bytes.parquet",
                                    "stream.arrow", "large.arrow", "views.arrow");
  CAPTURE(name);
  const Examples expected = examples_of(load(arrow_bytes("rows.jsonl")));
  REQUIRE(expected.size() == 5);
  CHECK(examples_of(load(arrow_bytes(name), data_options(), "misnamed.jsonl")) == expected);
}

TEST_CASE("each type of Arrow has a form in JSON") {
  data::ArrowRecords records(arrow_fixture("types.arrow"));
  CHECK(std::get<data::JsonText>(records.next().value().content).text ==
        R"({"small":-1,"large":18446744073709551615,"real":[0.1,null],"day":"2024-02-29","price":"1.50",)"
        R"("map":{"k":1,"none":null},"json":{"a":)"
        "\t"
        R"([null]},"either":"one","run":"again","blob":{"bytes":4},"nothing":null})");
  CHECK_FALSE(records.next().has_value());
  CHECK(records.bytes_read() == InputFile(arrow_fixture("types.arrow")).size());
}

TEST_CASE("an empty shard and streams that were joined are read") {
  const std::vector files = {arrow_fixture("empty.parquet"), arrow_fixture("rows.parquet")};
  CHECK(load_dataset(files, data_options()).counts.used == 5);
  CHECK(load(arrow_bytes("stream.arrow") + arrow_bytes("views.arrow")).counts.used == 10);
  CHECK_THAT(arrow_refusal(arrow_bytes("empty.parquet")), mentions("there are no rows"));
}

TEST_CASE("rows may share a value that makes them thousands of times as large as their file") {
  data::ArrowRecords records(arrow_fixture("shared.parquet"));
  int rows = 0;
  while (records.next()) ++rows;
  CHECK(rows == 17'000);
}

TEST_CASE("a bad row of a Parquet file is named by its number") {
  CHECK_THAT(arrow_refusal(arrow_bytes("image.parquet")), mentions("a.bin:2: 'image' makes this multimodal data"));
  CHECK_THAT(arrow_refusal(arrow_bytes("long.parquet")), mentions("a.bin:2: the row has more than 64 MiB"));
}

TEST_CASE("a Parquet or Arrow file that is cut off is refused") {
  const std::string bytes = arrow_bytes(GENERATE("rows.parquet", "stream.arrow", "large.arrow"));
  // The second leaves a stream all of its batches.
  for (const std::size_t size : {std::size_t{8}, bytes.size() - 8})
    CHECK_THAT(arrow_refusal(bytes.substr(0, size)), mentions("a.bin:1: the ") && mentions("file is cut off"));
}

TEST_CASE("a Parquet or Arrow file that is damaged is refused") {
  std::string parquet = arrow_bytes("rows.parquet");
  parquet.at(parquet.find("A document.")) = 'B';
  CHECK_THAT(arrow_refusal(parquet), mentions("the file is damaged") && mentions("checksum"));

  std::string stream = arrow_bytes("stream.arrow");
  stream.at(stream.find("A document.")) = '\xFF';
  CHECK_THAT(arrow_refusal(stream), mentions("a.bin:3: the file is damaged"));
}

TEST_CASE("a Parquet or Arrow file that asks for too much is refused") {
  std::string parquet = arrow_bytes("rows.parquet");
  parquet.at(parquet.size() - 5) = '\x7F';
  CHECK_THAT(arrow_refusal(parquet), mentions("footer has more than 128 MiB"));

  CHECK_THAT(arrow_refusal(arrow_bytes("endless.arrow")), mentions("expands to more than 10000 times its size"));

  // A compressed buffer starts with the size that it unpacks to.
  std::string packed = arrow_bytes("large.arrow");
  constexpr std::int64_t kSize = std::int64_t{3} << 30;
  const std::size_t frame = packed.find("\x04\x22\x4D\x18");
  REQUIRE(frame != std::string::npos);
  std::memcpy(packed.data() + frame - sizeof(kSize), &kSize, sizeof(kSize));
  CHECK_THAT(arrow_refusal(packed), mentions("needs more than 2 GiB of memory"));
}

}  // namespace
}  // namespace fp8train::test
