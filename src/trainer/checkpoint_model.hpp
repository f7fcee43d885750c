// A checkpoint as a model to run.
#pragma once

#include <filesystem>
#include <memory>

#include "hub/export.hpp"
#include "io/temporary_folder.hpp"

namespace fp8train::trainer {

/// Verifies a checkpoint of any number of ranks. Its weights are read when they are asked for.
CheckpointContents read_checkpoint(const std::filesystem::path& folder);

/// The model that 'fp8train export' would write from a checkpoint, bit for bit, but with no file of weights.
class CheckpointModel {
 public:
  /// Throws InputError as an export does.
  CheckpointModel(const std::filesystem::path& checkpoint, HubOptions hub);
  /// Null unless the name is a checkpoint's.
  static std::unique_ptr<const CheckpointModel> open(const std::string& name, const HubOptions& hub);

  /// The rest of that model's folder, such as its config and its tokenizer.
  ModelFiles files() const { return ModelFiles(folder_.path(), hub_); }
  /// It may outlive this.
  std::unique_ptr<CausalLm> load() const;

 private:
  CheckpointContents contents_;
  HubOptions hub_;
  TemporaryFolder folder_;
};

}  // namespace fp8train::trainer
