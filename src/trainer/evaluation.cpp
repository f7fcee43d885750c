#include "trainer/evaluation.hpp"

#include <cmath>

#include "comm/communicator.hpp"
#include "core/check.hpp"
#include "trainer/inference.hpp"
#include "trainer/output_dir.hpp"
#include "trainer/runtime.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train::trainer {
namespace {

struct Totals {
  double loss = 0;
  std::int64_t targets = 0;
  std::int64_t judged = 0;  ///< Targets that were found to be right or wrong.
  std::int64_t correct = 0;
};

Totals totals_of_rank(const Runtime& runtime, Task& task, Engine& engine, std::int64_t batch_size, Observer& observer) {
  const Engine::Evaluation evaluation(engine);
  Sampler sampler(runtime, task.validation_size(), {.batch_size = batch_size});
  Totals totals;
  for (std::int64_t index = 0; index < sampler.steps_per_epoch(); ++index) {
    observer.on_progress("evaluating", index, sampler.steps_per_epoch());
    const auto [loss, count_correct] = task.validate(sampler.micro_batches(index).front());
    totals.loss += loss.sum();
    totals.targets += loss.count();
    if (!count_correct) continue;
    totals.judged += loss.count();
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
    all.judged += part.judged;
    all.correct += part.correct;
  }
  EvaluationResult result = {.loss = all.loss / static_cast<double>(all.targets),
                             .targets = all.targets,
                             .examples = task.counts().validation->used};
  if (all.judged > 0) result.accuracy = static_cast<double>(all.correct) / static_cast<double>(all.judged);
  return result;
}

EngineOptions evaluation_options(const RunConfig& config) {
  EngineOptions options = config.engine;
  options.schedule = {};  // It has no length without training data.
  return options;
}

EngineOptions serving_options(const RunConfig& config) {
  EngineOptions options = evaluation_options(config);
  if (options.precision == Precision::FP8 && config.task != TaskKind::Mnist)
    options.precision = precision_of(options.fp8.compute_dtype);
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
  const std::unique_ptr<Task> task = open_task(fitted, {.use = Use::Evaluation}, runtime, observer);
  observer.on_info(fmt::format("evaluating {}", task->describe_model()));
  std::error_code ignored;
  if (config.task != TaskKind::Mnist && holds_model(config.output_dir) &&
      !std::filesystem::equivalent(config.model_name_or_path, config.output_dir, ignored))
    observer.on_info(fmt::format("for the trained model, add --model_name_or_path {}", config.output_dir.string()));

  Engine& engine =
      task->load_model(fitted.origins.contains("precision") ? evaluation_options(fitted) : serving_options(fitted));
  const EvaluationResult result = evaluate(runtime, *task, engine, fitted.per_device_train_batch_size, observer);
  require_finite(result, "the model's weights are ruined, or its activations overflow this precision");
  return result;
} catch (const InputError& error) {
  throw InputError(config.locate(error.what()));
}

}  // namespace fp8train::trainer
