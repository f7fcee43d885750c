// Which of a folder's files hold the weights.
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "io/stored_values.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;
using Floats = std::vector<float>;

TEST_CASE("an index decides which shards count") {
  const test::TempDir dir;
  create_folder(dir.path() / "model");
  write_scalar(dir.path() / "model/one.safetensors", "a", 1);
  write_scalar(dir.path() / "model/two.safetensors", "b", 2);
  write_scalar(dir.path() / "model/unlisted.safetensors", "b", 3);
  write_scalar(dir.path() / "outside.safetensors", "b", 4);
  const auto open_with_b_in = [&](const std::string& shard) {
    dir.write(fs::path("model") / kWeightsIndexFile, R"({"weight_map":{"a":"one.safetensors","b":")" + shard + "\"}}");
    return open_weights(ModelFiles((dir.path() / "model").string()));
  };

  const StoredTensors tensors = open_with_b_in("two.safetensors");
  CHECK(values_of(tensors.at("a")) == Floats{1});
  CHECK(values_of(tensors.at("b")) == Floats{2});
  CHECK_THROWS_WITH(open_with_b_in("absent.safetensors"), mentions("has no absent.safetensors"));
  CHECK_THROWS_WITH(open_with_b_in("one.safetensors"), mentions("'weight_map.b' names one.safetensors"));
  CHECK_THROWS_WITH(open_with_b_in("../outside.safetensors"), mentions("outside the model's folder"));
  CHECK_THROWS_WITH(open_with_b_in((dir.path() / "outside.safetensors").string()), mentions("outside the model's"));

  write_scalar(dir.path() / "model" / kWeightsFile, "b", 5);
  CHECK(values_of(open_with_b_in("two.safetensors").at("b")) == Floats{5});
}

TEST_CASE("pickled weights and their shards count only without safetensors") {
  const test::TempDir dir;
  const auto count = [&] { return open_weights(ModelFiles(dir.path().string())).size(); };
  dir.write("a.bin", pickle_fixture("zip"));
  dir.write("b.bin", pickle_fixture("stream"));
  dir.write("pytorch_model.bin.index.json", R"({"weight_map": {"row": "a.bin", "half": "b.bin"}})");
  CHECK(count() == 2);
  dir.write("pytorch_model.bin", pickle_fixture("zip"));
  CHECK(count() == 11);
  SafetensorsWriter(dir.path() / kWeightsFile, {}).commit();
  CHECK(count() == 0);
}

TEST_CASE("a shard is read once however its name is spelled") {
  const test::TempDir dir;
  dir.write("a.bin", pickle_fixture("zip"));
  dir.write("pytorch_model.bin.index.json", R"({"weight_map": {"row": "a.bin", "matrix": ".//a.bin"}})");
  const StoredTensors tensors = open_weights(ModelFiles(dir.path().string()));
  CHECK(tensors.at("row").file.get() == tensors.at("matrix").file.get());
}

}  // namespace
}  // namespace fp8train
