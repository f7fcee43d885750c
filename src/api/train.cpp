#include "fp8train/train.hpp"

#include "api/callback_observer.hpp"
#include "comm/job.hpp"
#include "trainer/trainer.hpp"

namespace fp8train {

TrainResult train(const Config& config, const Callbacks& callbacks) {
  CallbackObserver observer(callbacks, find_launch().rank);
  const trainer::RunResult result = trainer::train(config.impl(), observer);
  if (result.ending == trainer::Ending::FinishedEarlier)
    observer.on_info(fmt::format("nothing to do: {} holds this run's model", config.impl().output_dir.string()));
  return {.finished = result.ending != trainer::Ending::Stopped,
          .steps = result.progress.step,
          .warnings = observer.warnings()};
}

}  // namespace fp8train
