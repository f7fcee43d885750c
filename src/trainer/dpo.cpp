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

std::string fingerprint_of(const CausalLm& model) { return base_fingerprint(model).begin()->second; }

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
    const std::string weights = fingerprint_of(model_.network());
    reference_weights_ = run.saved.contains(kReferenceWeightsFile) ? run.saved.at(kReferenceWeightsFile) : weights;
    training_.restore(run.saved);
    validation_.restore(run.saved);

    const std::vector<Selection> to_train = unknown(training_, run.sampler, run.total_steps);
    const std::vector<Selection> to_validate = unknown_of_validation();
    if (on_any_rank(context_.runtime, "checking the reference", !to_train.empty() || !to_validate.empty())) {
      if (weights != reference_weights_)
        fail<InputError>("{}: the run has new pairs, but {} no longer holds the reference model that must score them",
                         context_.config.where("model_name_or_path"), context_.config.model_name_or_path);
      context_.observer.on_info("scoring the pairs with the reference model");
      score_with_reference(run.engine, Split::Train, to_train);
      score_with_reference(run.engine, Split::Validation, to_validate);
    }

    Attachments kept = {{kReferenceWeightsFile, reference_weights_}};
    training_.save(kept);
    validation_.save(kept);
    return kept;
  }

  /// FP8 lowers an answer's log-probability by more than a margin, so both models must run in one precision.
  bool prepare_for_saved_model(const EngineOptions& options) override {
    if (data_.info().validation_rows == 0) return true;
    std::unique_ptr<CausalLm> reference = reopen_reference();
    if (on_any_rank(context_.runtime, "opening the reference", reference == nullptr)) {
      context_.observer.on_warning("the reference model has changed or gone, so the saved one is evaluated in FP8");
      return false;
    }
    validation_.clear();
    score_with_reference(model_.load_frozen(std::move(reference), options), Split::Validation, unknown_of_validation());
    return true;
  }

  Score score(Split split, const Selection& rows, const Selection& step) override {
    const double beta = context_.config.beta;
    const Batch batch = data_.batch(split, rows, step);
    const Tensor log_ratios = log_probabilities_of(batch) - upload(reference_of(split).of(rows));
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
        lengths.push_back(static_cast<float>(data_.targets(split, answer)));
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

  std::vector<Selection> unknown_of_validation() const {
    const std::int64_t pairs = data_.info().validation_rows;
    if (pairs == 0) return {};
    Sampler sampler(context_.runtime, pairs, {.batch_size = context_.config.per_device_train_batch_size});
    return unknown(validation_, sampler, sampler.steps_per_epoch());
  }

  void score_with_reference(Engine& engine, Split split, const std::vector<Selection>& batches) {
    std::vector<float> values;
    {
      const Engine::Evaluation evaluation(engine);
      for (std::int64_t index = 0; index < std::ssize(batches); ++index) {
        context_.observer.on_progress("scoring with the reference model", index, std::ssize(batches));
        std::ranges::copy(log_probabilities_of(data_.batch(split, batches[index])).to_floats(),
                          std::back_inserter(values));
      }
    }
    reference_of(split).add(context_.runtime, batches, values);
  }

  /// Null if its files have gone or hold another model, as after training in place.
  std::unique_ptr<CausalLm> reopen_reference() try {
    std::unique_ptr<CausalLm> model = model_.initial_model();
    return fingerprint_of(*model) == reference_weights_ ? std::move(model) : nullptr;
  } catch (const InputError&) {
    return nullptr;
  }

  ReferenceLogProbabilities& reference_of(Split split) { return split == Split::Train ? training_ : validation_; }

  TaskContext context_;
  const TokenData& data_;
  TextModel& model_;
  std::string reference_weights_;
  ReferenceLogProbabilities training_;
  ReferenceLogProbabilities validation_;
};

}  // namespace

Task open_dpo_task(const TaskContext& context) {
  if (!context.options.training)
    fail<InputError>(
        "{}: DPO compares a model with the one that it started from, so only the run itself evaluates it; its "
        "summary.json has the result",
        context.config.where("task"));
  auto model = open_text_model(context);
  auto data = std::make_unique<TokenData>(context, model->inputs());
  if (model->inputs().trains_on_plain_text() && prompt_template(model->inputs(), PromptMode::AsTrained))
    context.observer.on_warning(
        "pairs of plain strings go through no chat template, though the model is asked through one; unless the prompts "
        "have its markup already, give them as messages, or rename 'prompt' to 'question'");
  auto objective = std::make_unique<DpoObjective>(context, *data, *model);
  return {std::move(data), std::move(model), std::move(objective)};
}

}  // namespace fp8train::trainer
