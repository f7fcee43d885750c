#include "io/gguf.hpp"

#include "core/check.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::gguf {
namespace {

using namespace std::string_literals;

/// A number as the format has it: little-endian.
std::string number(std::uint64_t value, int bytes) {
  std::string text;
  for (int byte = 0; byte < bytes; ++byte) text += static_cast<char>(value >> (8 * byte));
  return text;
}

std::string counted(const std::string& text) { return number(text.size(), 8) + text; }

std::string padded(std::string bytes) { return bytes.append((32 - bytes.size() % 32) % 32, '\0'); }

/// What follows the header of a file with one tensor of one row.
std::string elements_of(const std::vector<float>& row, TensorType type) {
  const test::TempDir folder;
  Writer writer(folder.path() / "a.gguf", {}, {{"t", {std::ssize(row)}, type}});
  writer.write(row);
  writer.commit();
  return read_file(folder.path() / "a.gguf").substr(64);
}

TEST_CASE("a GGUF file has the keys, the table and the aligned tensors") {
  const test::TempDir folder;
  const std::filesystem::path file = folder.path() / "a.gguf";
  Writer writer(file,
                {{"a", std::uint32_t{7}},
                 {"b", 1.0F},
                 {"c", true},
                 {"d", "é"s},
                 {"e", std::vector<std::int32_t>{-1, 2}},
                 {"f", std::vector<bool>{true, false}},
                 {"g", std::vector<std::string>{"", "xy"}}},
                {{"m", {2, 1}, TensorType::BF16}, {"h", {1}, TensorType::F16}, {"v", {1}}});
  for (const float value : {1.0F, -2.0F, 1.0F, 2.0F}) writer.write({&value, 1});
  CHECK_FALSE(is_taken(file));
  writer.commit();

  std::string header = "GGUF" + number(3, 4) + number(3, 8) + number(7, 8);
  header += counted("a") + number(4, 4) + number(7, 4);
  header += counted("b") + number(6, 4) + number(0x3F800000, 4);
  header += counted("c") + number(7, 4) + number(1, 1);
  header += counted("d") + number(8, 4) + counted("é");
  header += counted("e") + number(9, 4) + number(5, 4) + number(2, 8) + number(0xFFFFFFFF, 4) + number(2, 4);
  header += counted("f") + number(9, 4) + number(7, 4) + number(2, 8) + number(1, 1) + number(0, 1);
  header += counted("g") + number(9, 4) + number(8, 4) + number(2, 8) + counted("") + counted("xy");
  header += counted("m") + number(2, 4) + number(1, 8) + number(2, 8) + number(30, 4) + number(0, 8);
  header += counted("h") + number(1, 4) + number(1, 8) + number(1, 4) + number(32, 8);
  header += counted("v") + number(1, 4) + number(1, 8) + number(0, 4) + number(64, 8);
  CHECK(read_file(file) == padded(header) + padded(number(0x3F80, 2) + number(0xC000, 2)) + padded(number(0x3C00, 2)) +
                               padded(number(0x40000000, 4)));
}

TEST_CASE("a Q8_0 block is its scale in F16 and the nearest multiples of that") {
  std::vector<float> row(96);
  row[0] = -63.5F;
  row[1] = 0.74F;
  row[2] = 0.76F;
  row[64] = 127 * 1.4F * 0x1p-24F;  // Its scale rounds down to F16's smallest.
  const std::string first = number(0x3800, 2) + "\x81\x01\x02" + std::string(29, '\0');
  const std::string tiny = number(1, 2) + "\x7F" + std::string(31, '\0');
  CHECK(elements_of(row, TensorType::Q8) == padded(first + std::string(34, '\0') + tiny));
}

TEST_CASE("a value beyond a GGUF type's range is refused") {
  const std::vector<float> row(32, 1e7F);
  CHECK_THROWS_AS(elements_of(row, TensorType::F16), RangeError);
  CHECK_THROWS_AS(elements_of(row, TensorType::Q8), RangeError);
  CHECK_NOTHROW(elements_of(row, TensorType::BF16));
}

TEST_CASE("an unfinished GGUF file leaves an earlier one as it was") {
  const test::TempDir folder;
  const std::filesystem::path file = folder.write("a.gguf", "earlier");
  {
    Writer writer(file, {}, {{"t", {2, 2}}});
    writer.write(std::vector<float>(2));
    CHECK_THROWS_WITH(writer.commit(), mentions("'t' is incomplete"));
    CHECK_THROWS_WITH(writer.write(std::vector<float>(1)), mentions("not whole rows"));
  }
  CHECK(read_file(file) == "earlier");
  CHECK(names_in(folder.path()).size() == 1);
}

}  // namespace
}  // namespace fp8train::gguf
