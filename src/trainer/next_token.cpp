// `task: sft` and `task: pretrain`: the cross-entropy of each labelled token, given those before it.
#include "trainer/task.hpp"
#include "trainer/text_model.hpp"

namespace fp8train::trainer {
namespace {

class NextTokenObjective final : public Objective {
 public:
  NextTokenObjective(const TokenData& data, TextModel& model) : data_(data), model_(model) {}

  Score score(Split split, const Selection& rows, const Selection& step) override {
    const Batch batch = data_.batch(split, rows, step);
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
