#include "trainer/checkpoint_model.hpp"

#include <utility>

#include "engine/checkpoint/checkpoint.hpp"
#include "hub/export_writer.hpp"
#include "io/files.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train::trainer {
namespace {

/// An Engine would round to nearest, which undoes most of a short fine-tuning.
void round_as_exported(const OutputTensor& tensor) {
  tensor.parameter.set_initializer([unrounded = tensor.parameter.impl().initializer, part = tensor.part,
                                    rounding = tensor.rounding(),
                                    first_in_file = tensor.first_in_file()](const InitialValues& piece) {
    unrounded(piece);
    const auto [first, values] = part.share_of(piece.first, piece.values);
    rounding.round(first_in_file + first, values);
  });
}

}  // namespace

CheckpointContents read_checkpoint(const std::filesystem::path& folder) {
  CheckpointContents checkpoint{.name = folder, .attachments = read_attachments(folder)};
  const auto weights = std::make_shared<const MasterWeights>(folder);
  for (const auto& [name, shape] : weights->shapes()) {
    const auto read = [weights, name = name](std::int64_t first, std::span<float> values) {
      weights->read(name, first, values);
    };
    checkpoint.weights[name] = {.shape = shape, .read = read};
  }
  return checkpoint;
}

CheckpointModel::CheckpointModel(const std::filesystem::path& checkpoint, HubOptions hub)
    : contents_(read_checkpoint(checkpoint)), hub_(std::move(hub)) {
  auto [model, companions] = restore_model(contents_, hub_, {});
  SmallFiles files = plan_model_export(*model, {}).files;
  pin_tokenizer(companions, model->config(), /*is_adapter=*/false);
  files.merge(companion_files_for(model->config(), std::move(companions), {}));
  for (const auto& [name, content] : files) {
    create_folder((folder_.path() / name).parent_path());
    write_file(folder_.path() / name, content);
  }
}

std::unique_ptr<const CheckpointModel> CheckpointModel::open(const std::string& name, const HubOptions& hub) {
  return !name.empty() && is_checkpoint(name) ? std::make_unique<CheckpointModel>(name, hub) : nullptr;
}

std::unique_ptr<CausalLm> CheckpointModel::load() const {
  std::unique_ptr<CausalLm> model = restore_model(contents_, hub_, {}).model;
  for (const OutputTensor& tensor : plan_model_export(*model, {}).tensors)
    if (!tensor.read_kept) round_as_exported(tensor);
  return model;
}

}  // namespace fp8train::trainer
