#include "trainer/evaluation.hpp"

#include <cmath>

#include "core/check.hpp"
#include "trainer/runtime.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train::trainer {
namespace {

struct Totals {
  double loss = 0;
  std::int64_t targets = 0;
  std::int64_t classified = 0;  ///< Targets that were found to be right or wrong.
  std::int64_t correct = 0;
};

Totals totals_of_rank(const Runtime& runtime, Task& task, Engine& engine, std::int64_t batch_size, Observer& observer) {
  const Engine::Evaluation evaluation(engine);
  Sampler sampler(runtime, task.data->info().validation_rows, {.batch_size = batch_size});
  Totals totals;
  for (std::int64_t index = 0; index < sampler.steps_per_epoch(); ++index) {
    observer.on_progress("evaluating", index, sampler.steps_per_epoch());
    const auto [loss, count_correct] = task.objective->score(sampler.micro_batches(index).front());
    totals.loss += loss.sum();
    totals.targets += loss.count();
    if (!count_correct) continue;
    totals.classified += loss.count();
    totals.correct += count_correct();
  }
  return totals;
}

}  // namespace

EvaluationResult evaluate(const Runtime& runtime, Task& task, Engine& engine, std::int64_t batch_size,
                          Observer& observer) {
  const Totals mine = totals_of_rank(runtime, task, engine, batch_size, observer);
  Totals all;
  for (const Totals& part : runtime.communicator()->all_gather_value("evaluating", mine)) {
    all.loss += part.loss;
    all.targets += part.targets;
    all.classified += part.classified;
    all.correct += part.correct;
  }
  EvaluationResult result = {.loss = all.loss / static_cast<double>(all.targets),
                             .targets = all.targets,
                             .examples = task.data->info().validation->used};
  if (all.classified > 0) result.accuracy = static_cast<double>(all.correct) / static_cast<double>(all.classified);
  return result;
}

EngineOptions evaluation_options(const RunConfig& config, Precision precision) {
  EngineOptions options = config.engine;
  options.precision = precision;
  options.schedule = {};  // It has no length without training data.
  return options;
}

std::int64_t serving_peak_bytes(const RunConfig& config, const ModelSummary& model, std::int64_t training_peak_bytes,
                                int world_size) {
  const std::int64_t weights = model.parameters * size_of(storage_policy(config.engine).compute_dtype);
  return training_peak_bytes - model.state_bytes + weights / (config.engine.zero_stage == 3 ? world_size : 1);
}

void require_finite(const EvaluationResult& result, std::string_view consequence) {
  if (!std::isfinite(result.loss)) fail<DivergenceError>("the validation loss is {}; {}", result.loss, consequence);
}

EvaluationResult evaluate(const RunConfig& config, Observer& observer) try {
  const Runtime runtime = open_runtime(config.runtime, observer);
  const RunConfig fitted = fitted_to(runtime, config);
  Task task = open_task({fitted, runtime, observer, {.training = false}});
  const ModelInfo& model = task.model->info();
  observer.on_info("evaluating " + model.description);
  const Precision precision = fitted.origins.contains("precision") ? fitted.engine.precision : model.serving_precision;
  Engine& engine = task.model->load(evaluation_options(fitted, precision));
  const EvaluationResult result = evaluate(runtime, task, engine, fitted.per_device_train_batch_size, observer);
  require_finite(result, "the model's weights have diverged, or its activations overflow this precision");
  return result;
} catch (const InputError& error) {
  throw InputError(config.locate(error.what()));
}

}  // namespace fp8train::trainer
