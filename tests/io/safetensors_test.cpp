#include "io/safetensors.hpp"

#include <numeric>

#include "fp8train/error.hpp"
#include "io/stored_values.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;
using Floats = std::vector<float>;

/// A file's bytes, made without the writer. The header must be shorter than 256 bytes.
std::string framed(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
}

TEST_CASE("tensors are decoded from their stored dtype") {
  const test::TempDir dir;
  const std::string header = "{" + entry("b", "BF16", "1", "4,6") + "," + entry("h", "F16", "1", "6,8") + "," +
                             entry("f", "F32", "", "0,4") + "," + entry("mask", "BOOL", "1", "8,9") + "}";
  const std::string data("\x00\x00\xc0\x3f\x20\xc0\x00\x34\x01", 9);
  const StoredTensors tensors = open_safetensors(dir.write("m", framed(header, data)));
  CHECK(values_of(tensors.at("f")) == Floats{1.5F});
  CHECK(values_of(tensors.at("b")) == Floats{-2.5F});
  CHECK(values_of(tensors.at("h")) == Floats{0.25F});
  CHECK_THROWS_WITH(values_of(tensors.at("mask")), mentions("'mask' has the dtype BOOL"));
}

TEST_CASE("every range of a written matrix and of its transpose reads back") {
  constexpr std::int64_t kRows = 3;
  constexpr std::int64_t kColumns = 5;
  const DType dtype = GENERATE(DType::F32, DType::BF16, DType::F16);
  Floats matrix(kRows * kColumns);
  std::iota(matrix.begin(), matrix.end(), 1.0F);
  Floats transpose;
  for (std::int64_t c = 0; c < kColumns; ++c)
    for (std::int64_t r = 0; r < kRows; ++r) transpose.push_back(matrix[r * kColumns + c]);

  const test::TempDir dir;
  SafetensorsWriter writer(dir.path() / "m",
                           {{"lead", {2}, dtype}, {"empty", {0, 4}}, {"w", {kRows, kColumns}, dtype}});
  writer.write(Floats{8, 9, matrix[0]});
  writer.write(std::span(matrix).subspan(1));
  writer.commit();

  const StoredTensor tensor = open_safetensors(dir.path() / "m").at("w");
  CHECK(tensor.dtype() == dtype);
  CHECK(tensor.shape == Shape{kRows, kColumns});
  for (std::int64_t first = 0; first <= tensor.numel; ++first) {
    for (std::int64_t end = first; end <= tensor.numel; ++end) {
      Floats values(end - first);
      tensor.read(first, values);
      REQUIRE(values == Floats(matrix.begin() + first, matrix.begin() + end));
      tensor.read_transposed(first, values);
      REQUIRE(values == Floats(transpose.begin() + first, transpose.begin() + end));
    }
  }
  CHECK_THROWS_AS(tensor.read(1, matrix), UsageError);
}

TEST_CASE("a written file is aligned and marked for PyTorch") {
  const test::TempDir dir;
  write_scalar(dir.path() / "m", "w", 1);
  CHECK_THAT(read_file(dir.path() / "m"), mentions(R"("__metadata__":{"format":"pt"})"));
  CHECK(open_safetensors(dir.path() / "m").at("w").offset % 8 == 0);
}

TEST_CASE("a value that overflows FP16 is an error and the old file stays") {
  const test::TempDir dir;
  write_scalar(dir.path() / "m", "w", 65519, DType::F16);
  CHECK_THROWS_WITH(write_scalar(dir.path() / "m", "w", -65520, DType::F16), mentions("'w' holds -65520"));
  CHECK(values_of(open_safetensors(dir.path() / "m").at("w")) == Floats{65504});
}

TEST_CASE("the writer takes exactly the elements that it was promised") {
  const test::TempDir dir;
  SafetensorsWriter writer(dir.path() / "m", {{"w", {2}}});
  writer.write(Floats{1});
  CHECK_THROWS_AS(writer.commit(), UsageError);
  CHECK_THROWS_AS(writer.write(Floats{2, 3}), UsageError);
  CHECK_FALSE(fs::exists(dir.path() / "m"));
}

TEST_CASE("a damaged safetensors file is named with its fault") {
  const auto one = [](const std::string& shape, const std::string& offsets, std::size_t bytes) {
    return framed("{" + entry("w", "F32", shape, offsets) + "}", std::string(bytes, '\0'));
  };
  const auto [content, fault] = GENERATE_COPY(table<std::string, std::string>({
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS pointer"},
      {"<!DOCTYPE html><html>", "not a safetensors file"},
      {std::string(64, '\xff'), "the limit is 100000000"},
      {framed("[]", ""), "expected a JSON object"},
      {framed("{\"w\":", ""), "invalid JSON"},
      {framed("{\"w\":1}", ""), "must be an object"},
      {one("2", "0,4", 4), "2 elements of F32, but 4 bytes"},
      {one("-1", "0,4", 4), "no size"},
      {one("4294967296,4294967296", "0,0", 0), "too large"},
      {one("1", "4,0", 4), "a start and an end"},
      {one("1", "0", 4), "a start and an end"},
      {one("1", "4,8", 8), "leave a gap"},
      {one("1", "0,4", 5), "follow its last tensor"},
      {one("2305843009213693951", "0,9223372036854775804", 4), "cut off"},
      {framed("{" + entry("a", "F32", "1", "0,4") + "," + entry("b", "F32", "1", "0,4") + "}", "1234"), "overlap"},
  }));
  const test::TempDir dir;
  const fs::path file = dir.write("model.safetensors", content);
  CHECK_THROWS_AS(open_safetensors(file), InputError);
  CHECK_THROWS_WITH(open_safetensors(file), mentions(file.string()) && mentions(fault));
}

TEST_CASE("a safetensors file that is cut off at any byte says so") {
  const test::TempDir dir;
  write_scalar(dir.path() / "complete", "w", 1);
  const std::string complete = read_file(dir.path() / "complete");
  for (std::size_t size = 0; size < complete.size(); ++size)
    CHECK_THROWS_WITH(open_safetensors(dir.write("cut", complete.substr(0, size))), mentions("cut off"));
}

}  // namespace
}  // namespace fp8train
