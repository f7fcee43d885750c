// A model is saved as it came: with its towers, its names and its layout of experts.
#include <fmt/core.h>

#include <cmath>

#include "fp8train/error.hpp"
#include "hub/saving.hpp"
#include "io/json.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

HostTensors weights_in(const std::filesystem::path& folder) { return read_tensors(folder / kWeightsFile); }

std::map<std::string, Shape> shapes_of(const HostTensors& tensors) {
  std::map<std::string, Shape> shapes;
  for (const auto& entry : tensors) shapes[entry.first] = entry.second.shape;
  return shapes;
}

/// Qwen's fixtures have modules for each of four experts.
HostTensors with_stacked_experts(HostTensors tensors, std::int64_t inner = 8) {
  for (const std::string prefix : {"model.layers.0.mlp.experts.", "model.layers.1.mlp.experts."}) {
    const auto stack = [&](const std::string& name, const Shape& shape, const std::vector<std::string>& modules) {
      HostTensor& stacked = tensors[prefix + name] = {.shape = shape};
      for (int expert = 0; expert < 4; ++expert) {
        for (const std::string& module : modules) {
          const auto one = tensors.extract(fmt::format("{}{}.{}.weight", prefix, expert, module));
          stacked.values.insert(stacked.values.end(), one.mapped().values.begin(), one.mapped().values.end());
        }
      }
    };
    stack("gate_up_proj", {4, 2 * inner, 16}, {"gate_proj", "up_proj"});
    stack("down_proj", {4, 16, inner}, {"down_proj"});
  }
  return tensors;
}

TEST_CASE("stacked experts load as separate ones do, and are saved stacked, in one file or in several") {
  const std::string name = GENERATE("qwen3_moe", "qwen3_5_moe");
  const ModelCopy copy(model_path(name));
  copy.set_weights(with_stacked_experts(copy.weights()));
  Loaded stacked(copy.path());
  CHECK(stacked.logits() == Loaded(model_path(name)).logits());

  const TempDir one;
  save(stacked, {.folder = one.path()});
  CHECK(weights_in(one.path()) == copy.weights());
  const TempDir several;
  save(stacked, {.folder = several.path(), .shard_bytes = 1500});
  CHECK(Loaded(several.path()).logits() == stacked.logits());
}

TEST_CASE("FP8 goes to experts with modules of their own, and not to stacked ones or routers") {
  const std::string name = GENERATE("qwen3_moe", "gemma4_moe");
  const bool is_qwen = name == "qwen3_moe";
  const ModelCopy copy(model_path(name));
  copy.change_config(R"({"moe_intermediate_size": 128})");
  save(Loaded(copy.path(), {.from_scratch = true}), {.folder = copy.path(), .dtype = DType::F32});
  const HostTensors original = copy.weights();
  if (is_qwen) copy.set_weights(with_stacked_experts(original, 128));

  const TempDir output;
  convert(copy.path(), {.folder = output.path(), .dtype = DType::E4M3});
  const HostTensors saved = weights_in(output.path());
  const Json skipped = read_json(output.path() / kConfigFile).at(kQuantizationKey).at("modules_to_not_convert");
  const auto is_skipped = [&](const std::string& module) {
    return std::count(skipped.begin(), skipped.end(), "model.layers.1." + module) == 1;
  };
  CHECK(saved.contains("model.layers.1.mlp.experts.3.up_proj.weight_scale_inv") == is_qwen);
  CHECK_FALSE(saved.contains("model.layers.1.experts.down_proj_scale_inv"));
  CHECK(is_skipped(is_qwen ? "mlp.gate" : "router.proj"));
  CHECK(is_skipped(is_qwen ? "mlp.experts" : "experts") == !is_qwen);

  const TempDir decoded;
  convert(output.path(), {.folder = decoded.path(), .dtype = DType::F32});
  const HostTensors after = weights_in(decoded.path());
  for (const auto& entry : original) {
    const std::vector<float>& before = entry.second.values;
    CHECK(largest_gap(after.at(entry.first).values, before) <=
          largest_gap(before, std::vector<float>(before.size())) / 8);
  }
}

TEST_CASE("what does not train is saved untouched, by a run, a merge and a checkpoint") {
  const auto [name, surplus] = GENERATE(table<std::string, std::string>({
      {"gemma3_vision", "audio_tower.input_max"},
      {"qwen3_5_vision", "mtp.fc.weight"},
      {"gemma4", "model.layers.3.self_attn.k_proj.weight"},
  }));
  const bool lora = GENERATE(false, true);
  CAPTURE(name, lora);
  const bool has_towers = name.ends_with("vision");
  const ModelCopy base(model_path(name));
  HostTensors before = base.weights();
  before[surplus] = {{2}, {INFINITY, 1.00001F}};
  base.set_weights(before);
  base.write("preprocessor_config.json", "{}");

  ModelOptions options;
  if (lora) options.lora = LoraOptions();
  Loaded loaded(base.path(), options, {.learning_rate = 0.02});
  step_on_examples(loaded);
  const TempDir dir;
  loaded.engine.save(dir.path() / "checkpoint", export_attachments(*loaded.model, {*loaded.model, loaded.files}, {}));
  save(loaded, {.folder = dir.path() / "run"});
  convert(dir.path() / "run", {.folder = dir.path() / "merged", .dtype = DType::BF16});
  const CheckpointContents checkpoint = open_checkpoint(dir.path() / "checkpoint");
  const ExportOptions from_checkpoint{.folder = dir.path() / "exported", .dtype = DType::BF16};
  convert_checkpoint(checkpoint, {}, from_checkpoint);
  CHECK(files_in(dir.path() / "exported") == files_in(dir.path() / "merged"));

  const HostTensors after = weights_in(dir.path() / "merged");
  REQUIRE(shapes_of(after) == shapes_of(before));
  for (const auto& entry : before) {
    const std::string& tensor = entry.first;
    CAPTURE(tensor);
    if (tensor == surplus || tensor.ends_with("layer_scalar") || tensor.find("vis") != std::string::npos) {
      CHECK(after.at(tensor) == entry.second);
    } else if (tensor.ends_with("0.mlp.down_proj.weight")) {
      CHECK_FALSE(after.at(tensor) == entry.second);
    }
  }
  const Json config = read_json(dir.path() / "merged" / kConfigFile);
  const Json original = read_json(base.path() / kConfigFile);
  for (const char* key : {"model_type", "architectures", "vision_config"})
    CHECK(config.value(key, Json()) == original.value(key, Json()));
  CHECK(is_file(dir.path() / "merged/preprocessor_config.json") == has_towers);

  if (lora) return;
  before[surplus].values[1] = 2;
  base.set_weights(before);
  CHECK_THROWS_WITH(convert_checkpoint(checkpoint, {}, from_checkpoint), mentions("no longer the model"));
  std::filesystem::remove_all(base.path());
  CHECK_THROWS_WITH(convert_checkpoint(checkpoint, {}, from_checkpoint), mentions("put that back"));
}

TEST_CASE("DeltaNet's decay rates and output norm are saved in FP32") {
  const TempDir folder;
  convert(model_path("qwen3_5"), {.folder = folder.path(), .dtype = DType::BF16});
  const StoredTensors saved = open_safetensors(folder.path() / kWeightsFile);
  CHECK(saved.at("model.layers.0.linear_attn.A_log").dtype() == DType::F32);
  CHECK(saved.at("model.layers.0.linear_attn.norm.weight").dtype() == DType::F32);
  CHECK(saved.at("model.layers.0.linear_attn.in_proj_a.weight").dtype() == DType::BF16);
}

TEST_CASE("a text model has no place for a stray weight, even beside towers") {
  const ModelCopy copy(model_path("qwen3_5_vision"));
  HostTensors tensors = copy.weights();
  tensors["model.language_model.layers.2.mlp.up_proj.weight"] = {{1}, {1}};
  copy.set_weights(tensors);
  CHECK_THROWS_WITH(Loaded(copy.path()), mentions("no place for the weight"));
}

TEST_CASE("an adapter of the text model alone loads onto the model with towers, unless it changes those") {
  Loaded adapted(model_path("qwen3_5_vision"), {.lora = LoraOptions()},
                 {.precision = Precision::FP32, .learning_rate = 0.02});
  step_on_examples(adapted);
  const TempDir folder;
  save(adapted, {.folder = folder.path()});
  HostTensors renamed;
  for (const auto& entry : read_tensors(folder.path() / kAdapterWeightsFile)) {
    constexpr std::string_view kPrefix = "base_model.model.model.language_model.";
    REQUIRE(entry.first.starts_with(kPrefix));
    renamed["base_model.model.model." + entry.first.substr(kPrefix.size())] = entry.second;
  }
  const auto logits_with_tower = [&](float b) {
    renamed["base_model.model.model.visual.merger.linear_fc1.lora_A.weight"] = {{1, 1}, {1}};
    renamed["base_model.model.model.visual.merger.linear_fc1.lora_B.weight"] = {{1, 1}, {b}};
    const ModelCopy scratch;
    scratch.set_weights(renamed);
    rename_path(scratch.path() / kWeightsFile, folder.path() / kAdapterWeightsFile);
    return Loaded(folder.path()).logits();
  };
  CHECK(logits_with_tower(0) == adapted.logits());
  CHECK_THROWS_WITH(logits_with_tower(0.5F), mentions("changes 'model.visual.merger.linear_fc1'"));
}

TEST_CASE("from scratch, a model with towers is its text model alone") {
  const TempDir folder;
  Loaded loaded(model_path("gemma3_vision"), {.from_scratch = true});
  save(loaded, {.folder = folder.path(), .dtype = DType::F32});
  CHECK(read_json(folder.path() / kConfigFile).at("model_type") == "gemma3_text");
  CHECK(Loaded(folder.path()).logits() == loaded.logits());
}

}  // namespace
}  // namespace fp8train::test
