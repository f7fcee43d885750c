// `task: sft` and `task: pretrain`: the cross-entropy of each labelled token, given those before it.
#include "data/dataset.hpp"
#include "trainer/format.hpp"
#include "trainer/task.hpp"
#include "trainer/text_model.hpp"

namespace fp8train::trainer {
namespace {

class TokenData final : public Data {
 public:
  TokenData(const TaskContext& context, Inputs& inputs) {
    std::optional<LoadedDataset> validation;
    if (context.options.training) {
      Datasets sets = inputs.datasets();
      validation = std::move(sets.validation);
      const Dataset& rows = training_.emplace(std::move(sets.train.examples));
      info_ = {.training_rows = rows.size(),
               .fingerprint = fmt::format("{:016x}", rows.fingerprint()),
               .description = fmt::format("{}, {} tokens", counted(rows.example_count(), "example"), rows.tokens()),
               .training = sets.train.counts};
      if (context.config.packing) info_.packing_efficiency = packing_efficiency(rows, inputs.max_length());
    } else {
      validation = inputs.dataset(Split::Validation);
    }
    if (!validation) return;
    info_.validation = validation->counts;
    info_.validation_rows = validation_.emplace(std::move(validation->examples)).size();
  }

  const Dataset& dataset(Split split) const { return split == Split::Train ? *training_ : *validation_; }

  BatchSize measure(Split split, const Selection& rows) const override {
    return {.tokens = std::ssize(collate(dataset(split), rows).input_ids),
            .targets = count_targets(dataset(split), rows)};
  }

 private:
  std::optional<Dataset> training_;
  std::optional<Dataset> validation_;
};

class NextTokenObjective final : public Objective {
 public:
  NextTokenObjective(const TokenData& data, TextModel& model) : data_(data), model_(model) {}

  Score score(Split split, const Selection& rows, const Selection& step) override {
    const Batch batch = collate(data_.dataset(split), rows, step);
    return {.loss = model_.network().loss(model_.device(), view_of(batch))};
  }

 private:
  const TokenData& data_;
  TextModel& model_;
};

}  // namespace

Task open_next_token_task(const TaskContext& context) {
  auto model = open_text_model(context);
  auto data = std::make_unique<TokenData>(context, model->inputs());
  auto objective = std::make_unique<NextTokenObjective>(*data, *model);
  return {std::move(data), std::move(model), std::move(objective)};
}

}  // namespace fp8train::trainer
