#include "io/pickled_weights.hpp"

#include <future>
#include <random>

#include "fp8train/error.hpp"
#include "io/stored_values.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

using Floats = std::vector<float>;

StoredTensors open_bytes(std::string_view bytes) {
  return open_pickled_weights(test::TempDir().write("pytorch_model.bin", bytes));
}

std::string replaced(std::string bytes, const std::string& from, const std::string& to) {
  return bytes.replace(bytes.find(from), from.size(), to);
}

TEST_CASE("pickled weights are read in every form") {
  const StoredTensors tensors = open_bytes(pickle_fixture(GENERATE("zip", "zip64", "no_crc", "stream", "protocol4")));
  CHECK(tensors.size() == 11);
  CHECK(tensors.at("matrix").shape == Shape{2, 3});
  CHECK(values_of(tensors.at("matrix")) == Floats{0, 1, 2, 3, 4, 5});
  CHECK(values_of(tensors.at("tied"), 4) == Floats{4, 5});
  CHECK(values_of(tensors.at("row")) == Floats{3, 4, 5});
  CHECK(values_of(tensors.at("transposed"), 1) == Floats{3, 1, 4, 2, 5});
  Floats back(3);
  tensors.at("transposed").read_transposed(2, back);
  CHECK(back == Floats{2, 3, 4});
  CHECK(values_of(tensors.at("half")) == Floats{0.5, -2});
  CHECK(values_of(tensors.at("bfloat")) == Floats{1.5, -3});
  CHECK(values_of(tensors.at("scalar")) == Floats{-1e4});
  CHECK(values_of(tensors.at("empty")).empty());
  CHECK_THROWS_WITH(values_of(tensors.at("column")), mentions("'column' is a view with gaps"));
  CHECK_THROWS_WITH(values_of(tensors.at("mask")), mentions("BOOL"));
}

TEST_CASE("pickled files that hold more than tensors are refused by name") {
  const std::string stream = pickle_fixture("stream");
  // The three pickles that come before the state dict.
  const std::string start = stream.substr(0, stream.find("\x80\2ccollections"));
  const std::string no_storages = "\x80\2].";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\x80\2cbuiltins\nprint\n)R.", "names 'builtins.print'"},
      {"\x80\4\x8c\2os\x8c\6getcwd\x93)R.", "names 'os.getcwd'"},
      {replaced(pickle_fixture("no_crc"), "HalfStorage", "HalfStrange"), "names 'torch.HalfStrange'"},
      {"\x80\2\x81.", "instruction 0x81"},
      {"\x80\2" + std::string(200, '('), "nested more than"},
      {"\x80\2X\xff\xff\xff\xff", "a string of more than"},
      {"\x80\2N" + std::string(1 << 23, '\x80') + ".", "more than 4194304 instructions"},
      {std::string("PK\3\4PK\5\6") + std::string(18, '\x7f'), "do not end in a valid ZIP directory"},
      {replaced(stream, "K\2K\3\x86", "(" + std::string(65, '\x88') + "t"), "more than 64 dimensions"},
      {"\x80\2h\7.", "makes no sense"},
      {"\x80\2N.", "torch.save did not write"},
      {"<html>Not found</html>", "torch.save did not write"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {start + "\x80\2]q\1h\1a." + no_storages, "no dict of tensors"},
      {start + "\x80\2}U\4stepK\1s." + no_storages, "'step' is not a tensor"},
      {replaced(stream, "K\2K\3\x86", "K\3K\3\x86"), "'matrix' reaches beyond its storage"},
      {replaced(pickle_fixture("no_crc"), "little", "big   "), "big-endian"},
  };
  for (const auto& [bytes, message] : cases) CHECK_THROWS_WITH(open_bytes(bytes), mentions(message));
}

TEST_CASE("an archive is checked against its checksums if it has them") {
  const std::string five("\0\0\xA0\x40", 4);
  const std::string six("\0\0\xC0\x40", 4);
  CHECK_THROWS_WITH(open_bytes(replaced(pickle_fixture(GENERATE("zip", "zip64")), five, six)),
                    mentions("pytorch_model.bin: the file is damaged") && mentions("'zip/data/2'") && mentions("CRC"));
  CHECK(values_of(open_bytes(replaced(pickle_fixture("no_crc"), five, six)).at("row")) == Floats{3, 4, 6});
}

TEST_CASE("an archive's directory may not describe compressed or oversized entries") {
  const auto with_first_entry = [](std::size_t field, const std::string& value) {
    std::string bytes = pickle_fixture("no_crc");
    return bytes.replace(bytes.find("PK\1\2") + field, value.size(), value);
  };
  CHECK_THROWS_WITH(open_bytes(with_first_entry(10, "\x08")), mentions("the archive is compressed"));
  CHECK_THROWS_WITH(open_bytes(with_first_entry(20, std::string(8, '\x10'))), mentions("do not fit it"));
}

TEST_CASE("several threads read one archive") {
  const StoredTensors tensors = open_bytes(pickle_fixture("zip"));
  const auto reads_right = [&](const std::string& name, const Floats& expected) {
    for (int trial = 0; trial < 2000; ++trial)
      if (values_of(tensors.at(name)) != expected) return false;
    return true;
  };
  auto other = std::async(std::launch::async, reads_right, "half", Floats{0.5, -2});
  CHECK(reads_right("row", {3, 4, 5}));
  CHECK(other.get());
}

TEST_CASE("pickled files that are cut off are named") {
  const std::string complete = pickle_fixture(GENERATE("zip", "stream"));
  for (std::size_t missing = 1; missing <= complete.size(); missing += 41)
    CHECK_THROWS_WITH(open_bytes(complete.substr(0, complete.size() - missing)), mentions("cut off"));
}

TEST_CASE("pickled files with random damage are refused or stay within their bytes") {
  const std::string complete = pickle_fixture(GENERATE("zip64", "no_crc", "stream"));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 150; ++trial) {
    std::string bytes = complete;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      for (const auto& [name, tensor] : open_bytes(bytes))
        if (tensor.dtype_name == "F32" && tensor.layout != StoredLayout::Scattered)
          CHECK(tensor.offset + 4 * tensor.numel <= std::min(tensor.file->size(), std::ssize(bytes)));
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}

}  // namespace
}  // namespace fp8train
