#include "trainer/evaluation.hpp"

#include <cmath>
#include <numeric>

#include "core/check.hpp"
#include "kernels/common/records.hpp"
#include "trainer/memory/savings.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {

void add_metrics(const std::function<Metrics()>& metrics, Metrics& sums) {
  if (!metrics) return;
  for (const auto& [name, sum] : metrics()) sums[name] += sum;
}

Metrics mean_over_ranks(const Runtime& runtime, Metrics sums, std::int64_t targets) {
  for (auto& [name, value] : sums) {
    const std::vector<double> all = runtime.communicator()->all_gather_value("averaging " + name, value);
    value = std::accumulate(all.begin(), all.end(), 0.0) / static_cast<double>(targets);
  }
  return sums;
}

EvaluationResult evaluate(const Runtime& runtime, Task& task, Engine& engine, std::int64_t batch_size,
                          Observer& observer) {
  Metrics sums;
  std::vector<LossTotals> terms;
  {
    const Engine::Evaluation evaluation(engine);
    Sampler sampler(runtime, task.data->info().validation_rows, {.batch_size = batch_size});
    for (std::int64_t index = 0; index < sampler.steps_per_epoch(); ++index) {
      observer.on_progress("evaluating", index, sampler.steps_per_epoch());
      const Score score = task.objective->score(Split::Validation, sampler.micro_batches(index).front(), {});
      terms.resize(score.loss.terms().size());
      for (std::size_t i = 0; i < terms.size(); ++i) {
        const Loss term({score.loss.terms()[i]});
        terms[i].sum += term.sum();
        terms[i].count += term.count();
      }
      add_metrics(score.metrics, sums);
    }
  }
  const auto of_ranks = runtime.communicator()->all_gather_values<LossTotals>("evaluating", terms);
  double loss = 0;
  std::int64_t targets = 0;  // Of the first term.
  for (std::size_t i = 0; i < terms.size(); ++i) {
    LossTotals all{};
    for (const std::vector<LossTotals>& rank : of_ranks) all = {all.sum + rank.at(i).sum, all.count + rank.at(i).count};
    if (i == 0) targets = all.count;
    if (i == 0 || all.count > 0) loss += all.sum / static_cast<double>(all.count);
  }
  return {.loss = loss,
          .targets = targets,
          .examples = task.data->info().validation->used,
          .metrics = mean_over_ranks(runtime, sums, targets)};
}

EngineOptions evaluation_options(const RunConfig& config, Precision precision) {
  EngineOptions options = Savings::asked_by(config.memory).applied_to(config.engine);
  options.precision = precision;
  options.schedule = {};  // It has no length without training data.
  return options;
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
  EvaluationResult result = evaluate(runtime, task, engine, fitted.per_device_train_batch_size, observer);
  require_finite(result, "the model's weights have diverged, or its activations overflow this precision");
  return result;
} catch (const InputError& error) {
  throw InputError(config.locate(error.what()));
}

}  // namespace fp8train::trainer
