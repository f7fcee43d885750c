#include "io/pickled_weights.hpp"

#include <random>

#include "fp8train/error.hpp"
#include "hub/hub.hpp"
#include "io/file_names.hpp"
#include "io/weights.hpp"
#include "stored_values.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

using Floats = std::vector<float>;

/// Made by tests/reference/make_pickle_fixtures.py.
std::string fixture(const std::string& form) {
  return read_file(test::source_path("tests/fixtures/pickle") / (form + ".bin"));
}

StoredTensors open_bytes(std::string_view bytes) {
  return open_pickled_weights(test::TempDir().write("pytorch_model.bin", bytes));
}

std::string replaced(std::string bytes, const std::string& from, const std::string& to) {
  return bytes.replace(bytes.find(from), from.size(), to);
}

TEST_CASE("pickled weights are read in every form") {
  const StoredTensors tensors = open_bytes(fixture(GENERATE("zip", "zip64", "stream", "protocol4")));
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

TEST_CASE("pickled weights and their shards count only without safetensors") {
  const test::TempDir dir;
  const auto count = [&] { return open_weights(ModelFiles(dir.path().string())).size(); };
  dir.write("a.bin", fixture("zip"));
  dir.write("b.bin", fixture("stream"));
  dir.write("pytorch_model.bin.index.json", R"({"weight_map": {"row": "a.bin", "half": "b.bin"}})");
  CHECK(count() == 2);
  dir.write("pytorch_model.bin", fixture("zip"));
  CHECK(count() == 11);
  SafetensorsWriter(dir.path() / kWeightsFile, {}).commit();
  CHECK(count() == 0);
}

TEST_CASE("a shard is read once however its name is spelled") {
  const test::TempDir dir;
  dir.write("a.bin", fixture("zip"));
  dir.write("pytorch_model.bin.index.json", R"({"weight_map": {"row": "a.bin", "half": ".//a.bin"}})");
  const StoredTensors tensors = open_weights(ModelFiles(dir.path().string()));
  CHECK(tensors.at("row").file.get() == tensors.at("half").file.get());
}

TEST_CASE("pickled files that hold more than tensors are refused by name") {
  const std::string stream = fixture("stream");
  // The three pickles that come before the state dict.
  const std::string start = stream.substr(0, stream.find("\x80\2ccollections"));
  const std::string no_storages = "\x80\2].";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\x80\2cbuiltins\nprint\n)R.", "names 'builtins.print'"},
      {"\x80\4\x8c\2os\x8c\6getcwd\x93)R.", "names 'os.getcwd'"},
      {replaced(fixture("zip"), "HalfStorage", "HalfStrange"), "names 'torch.HalfStrange'"},
      {"\x80\2\x81.", "instruction 0x81"},
      {"\x80\2" + std::string(200, '('), "nested more than"},
      {"\x80\2X\xff\xff\xff\xff", "a string of more than"},
      {"\x80\2N" + std::string(1 << 23, '\x80') + ".", "more than 4194304 instructions"},
      {std::string("PK\3\4PK\5\6") + std::string(18, '\x7f'), "the limit is 100000000"},
      {replaced(stream, "K\2K\3\x86", "(" + std::string(65, '\x88') + "t"), "more than 64 dimensions"},
      {"\x80\2h\7.", "makes no sense"},
      {"\x80\2N.", "torch.save did not write"},
      {"<html>Not found</html>", "torch.save did not write"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {start + "\x80\2]q\1h\1a." + no_storages, "no dict of tensors"},
      {start + "\x80\2}U\4stepK\1s." + no_storages, "'step' is not a tensor"},
      {replaced(stream, "K\2K\3\x86", "K\3K\3\x86"), "'matrix' reaches beyond its storage"},
      {replaced(fixture("zip"), "little", "big   "), "big-endian"},
  };
  for (const auto& [bytes, message] : cases) CHECK_THROWS_WITH(open_bytes(bytes), mentions(message));
}

TEST_CASE("pickled files that are cut off are named") {
  const std::string whole = fixture(GENERATE("zip", "stream"));
  for (std::size_t missing = 1; missing <= whole.size(); missing += 41)
    CHECK_THROWS_WITH(open_bytes(whole.substr(0, whole.size() - missing)), mentions("cut off"));
}

TEST_CASE("pickled files with random damage are refused or stay within their bytes") {
  const std::string whole = fixture(GENERATE("zip64", "stream"));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 150; ++trial) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      for (const auto& [name, tensor] : open_bytes(bytes))
        if (tensor.dtype_name == "F32" && tensor.layout != StoredLayout::Scattered)
          CHECK(tensor.offset + 4 * tensor.numel <= std::ssize(bytes));
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}

}  // namespace
}  // namespace fp8train
