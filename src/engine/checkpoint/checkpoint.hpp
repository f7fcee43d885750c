// Saving, loading, reading and removing checkpoints. In a collective call, an error on any rank is thrown on all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "fp8/casts.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/error.hpp"
#include "optim/adam.hpp"

namespace fp8train {

/// A checkpoint is no longer what was saved, so an older one is the best there is. Any other InputError is no reason
/// to fall back: the folder is absent, a file cannot be read, or it is intact but of another model or a newer format.
class DamagedCheckpointError : public InputError {
 public:
  using InputError::InputError;
};

/// All that training carries from one step to the next. Only `parameters` differs between ranks.
struct TrainingState {
  const EngineOptions& options;
  StepCounters& counters;
  LossScaler& scaler;
  Fp8Casts* casts;                         ///< Null without a model.
  std::vector<ParameterState> parameters;  ///< Every trained one, in the same order on all ranks.
};

inline TrainingState training_state(ShardedAdam& optimizer, Fp8Casts* casts) {
  return {optimizer.options(), optimizer.counters(), optimizer.scaler(), casts, optimizer.store().states()};
}

/// Collective.
void save_checkpoint(Communicator& ranks, const TrainingState& state, const std::filesystem::path& folder,
                     const Attachments& attachments);

/// Collective. Overwrites what `state` refers to, unless it throws an InputError, such as DamagedCheckpointError. The
/// caller then renews whatever derives from that state. Parameters with `copied_rows` that the checkpoint lacks are
/// left alone, and listed in `absent`.
Attachments load_checkpoint(Communicator& ranks, const TrainingState& state, const std::filesystem::path& folder,
                            std::vector<ParameterState>* absent = nullptr);

/// Verifies and reads a checkpoint's manifest and attachments, and leaves its state alone. Not collective.
/// Throws DamagedCheckpointError, or another InputError.
Attachments read_attachments(const std::filesystem::path& folder);

/// The trained weights of a checkpoint, for use without an Engine. Only the ranges asked for are ever in memory.
class MasterWeights {
 public:
  /// Reads every file once, to verify it. Throws DamagedCheckpointError, or another InputError.
  explicit MasterWeights(const std::filesystem::path& folder);
  ~MasterWeights();
  MasterWeights(const MasterWeights&) = delete;
  MasterWeights& operator=(const MasterWeights&) = delete;

  /// By parameter name. Frozen parameters are not in a checkpoint, and a tied one is there once.
  std::map<std::string, Shape> shapes() const;

  /// Reads the elements from row-major index `first` on, as Engine::read gave them. Several threads may read at once.
  /// Throws InputError for an unknown name.
  void read(const std::string& name, std::int64_t first, std::span<float> values) const;

 private:
  struct Impl;
  std::unique_ptr<const Impl> impl_;
};

/// Removes a checkpoint, if there is one. Not collective. Throws InputError for any other folder.
void remove_checkpoint(const std::filesystem::path& folder);

}  // namespace fp8train
