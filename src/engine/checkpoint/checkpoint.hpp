// What save() and load() of an Engine or an AdamW do. An error on any rank is thrown on all.
#pragma once

#include <filesystem>

#include "comm/communicator.hpp"
#include "fp8/casts.hpp"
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
/// caller then renews whatever derives from that state.
Attachments load_checkpoint(Communicator& ranks, const TrainingState& state, const std::filesystem::path& folder);

/// Verifies and reads a checkpoint's manifest and attachments, and leaves its state alone. Not collective.
/// Throws DamagedCheckpointError, or another InputError.
Attachments read_attachments(const std::filesystem::path& folder);

}  // namespace fp8train
