// `task: dpo`: direct preference optimization (Rafailov et al., 2023), and its IPO loss (Azar et al., 2023). An
// answer's reward is beta times the log of how much likelier the model finds it than the reference does, which is the
// model that the run starts from.
#include <algorithm>

#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "hub/load.hpp"
#include "trainer/reference.hpp"
#include "trainer/runtime.hpp"
#include "trainer/task.hpp"
#include "trainer/text_model.hpp"

namespace fp8train::trainer {
namespace {

/// In a checkpoint: the fingerprint of the weights that gave its log-probabilities.
constexpr const char* kReferenceWeightsFile = "reference_weights.txt";

/// [pairs]: each chosen answer's value less the rejected one's.
Tensor preference_of(const Tensor& answers) {
  const Tensor pairs = answers.reshape({answers.shape()[0] / 2, 2});
  return (slice(pairs, 1, 0, 1) - slice(pairs, 1, 1, 2)).reshape({pairs.shape()[0]});
}

/// As sums over the pairs.
Metrics reward_metrics(const std::vector<float>& log_ratios, double beta) {
  double chosen = 0;
  double rejected = 0;
  double correct = 0;
  for (std::size_t i = 0; i < log_ratios.size(); i += 2) {
    chosen += beta * log_ratios[i];
    rejected += beta * log_ratios[i + 1];
    correct += log_ratios[i] > log_ratios[i + 1] ? 1 : 0;
  }
  return {{"rewards/chosen", chosen},
          {"rewards/rejected", rejected},
          {"rewards/margins", chosen - rejected},
          {"rewards/accuracies", correct}};
}

class DpoObjective final : public Objective {
 public:
  DpoObjective(const TaskContext& context, const TokenData& data, TextModel& model)
      : context_(context),
        data_(data),
        model_(model),
        training_("reference_train.bin", data.info().fingerprint, data.info().training_rows),
        validation_("reference_validation.bin", data.info().validation_fingerprint, data.info().validation_rows) {}

  Attachments prepare(const Preparation& run) override {
    const std::string weights = base_fingerprint(model_.network()).begin()->second;
    Attachments kept = {{kReferenceWeightsFile,
                         run.saved.contains(kReferenceWeightsFile) ? run.saved.at(kReferenceWeightsFile) : weights}};
    training_.restore(run.saved);
    validation_.restore(run.saved);

    Sampler of_validation(context_.runtime, std::max<std::int64_t>(data_.info().validation_rows, 1),
                          {.batch_size = context_.config.per_device_train_batch_size});
    const std::vector<Selection> to_train = unknown(training_, run.sampler, run.total_steps);
    const std::vector<Selection> to_validate =
        data_.info().validation_rows == 0 ? std::vector<Selection>()
                                          : unknown(validation_, of_validation, of_validation.steps_per_epoch());
    if (on_any_rank(context_.runtime, "checking the reference", !to_train.empty() || !to_validate.empty())) {
      if (kept.at(kReferenceWeightsFile) != weights)
        fail<InputError>("{}: the run has new pairs, but {} no longer holds the reference model that must score them",
                         context_.config.where("model_name_or_path"), context_.config.model_name_or_path);
      context_.observer.on_info("scoring the pairs with the reference model");
      training_.add(context_.runtime, to_train, score_with_reference(run.engine, Split::Train, to_train));
      validation_.add(context_.runtime, to_validate, score_with_reference(run.engine, Split::Validation, to_validate));
    }

    training_.save(kept);
    validation_.save(kept);
    return kept;
  }

  Score score(Split split, const Selection& rows, const Selection& step) override {
    const double beta = context_.config.beta;
    const Batch batch = collate(data_.dataset(split), rows, step);
    const Tensor log_ratios =
        log_probabilities_of(batch) - upload((split == Split::Train ? training_ : validation_).of(rows));
    Tensor losses;
    if (context_.config.loss_type == LossType::Ipo) {
      const Tensor excess = preference_of(log_ratios / upload(answer_lengths(split, rows))) - 1 / (2 * beta);
      losses = excess * excess;
    } else {
      losses = -log_sigmoid(beta * preference_of(log_ratios));
    }
    return {.loss = sum_loss(losses),
            .metrics = [log_ratios, beta] { return reward_metrics(log_ratios.to_floats(), beta); }};
  }

 private:
  /// [answers]. Both answers of a pair go through the model in one pass, so that it has one backward pass.
  Tensor log_probabilities_of(const Batch& batch) {
    return segment_sum(model_.network().log_probabilities(model_.device(), view_of(batch)), batch.lengths);
  }

  Tensor upload(const std::vector<float>& values) const {
    return Tensor::from_host(model_.device(), {std::ssize(values)}, std::span(values));
  }

  std::vector<float> answer_lengths(Split split, const Selection& rows) const {
    std::vector<float> lengths;
    for (const std::int64_t pair : rows.examples) {
      for (const std::int64_t answer : {2 * pair, 2 * pair + 1})
        lengths.push_back(static_cast<float>(data_.dataset(split).targets(answer)));
    }
    return lengths;
  }

  /// This rank's micro-batches that have no reference yet. They are the very ones that the run will score first, since
  /// in FP8 a result depends a little on the rest of its batch. A short run needs only a part of the data.
  static std::vector<Selection> unknown(const ReferenceLogProbabilities& reference, Sampler& sampler,
                                        std::int64_t steps) {
    std::vector<Selection> batches;
    for (std::int64_t step = 0; step < std::min(steps, sampler.steps_per_epoch()); ++step) {
      for (Selection& pairs : sampler.micro_batches(step))
        if (!reference.knows(pairs)) batches.push_back(std::move(pairs));
    }
    return batches;
  }

  std::vector<float> score_with_reference(Engine& engine, Split split, const std::vector<Selection>& batches) {
    const Engine::Evaluation evaluation(engine);
    std::vector<float> values;
    for (std::int64_t index = 0; index < std::ssize(batches); ++index) {
      context_.observer.on_progress("scoring with the reference model", index, std::ssize(batches));
      std::ranges::copy(log_probabilities_of(collate(data_.dataset(split), batches[index])).to_floats(),
                        std::back_inserter(values));
    }
    return values;
  }

  TaskContext context_;
  const TokenData& data_;
  TextModel& model_;
  ReferenceLogProbabilities training_;
  ReferenceLogProbabilities validation_;
};

}  // namespace

Task open_dpo_task(const TaskContext& context) {
  if (!context.options.training)
    fail<InputError>(
        "{}: DPO compares a model with the one that it started from, so only the run itself evaluates it; for the loss "
        "on the chosen answers, pass --task sft --completion_column chosen",
        context.config.where("task"));
  auto model = open_text_model(context);
  auto data = std::make_unique<TokenData>(context, model->inputs());
  auto objective = std::make_unique<DpoObjective>(context, *data, *model);
  return {std::move(data), std::move(model), std::move(objective)};
}

}  // namespace fp8train::trainer
