#include "trainer/sample_answers.hpp"

#include "core/check.hpp"
#include "trainer/ranks.hpp"

namespace fp8train::job {
namespace {

/// The one that generate will use on the saved model. Rows of ids leave a model's format as it was.
std::optional<ChatTemplate> template_of_run(Inputs& inputs) {
  if (inputs.trains_on_conversations()) return inputs.used_chat_template();
  return template_to_ask_with(inputs, inputs.trains_on_plain_text() ? Asking::Raw : Asking::AsTrained);
}

}  // namespace

void SampleAnswers::answer(RunningModel& model, Inputs& inputs) {
  const std::vector<std::string>& prompts = config_.sample_prompts;
  if (prompts.empty()) return;
  std::string problem;
  {
    const Engine::Evaluation evaluation(model.engine());  // The other ranks wait at its end, and lend their weights.
    for (std::size_t index = 0; runtime_.rank() == 0 && index < prompts.size() && problem.empty(); ++index) {
      try {
        if (samples_.empty()) chat_ = template_of_run(inputs);
        Answer reply = answer_prompt(index, model, inputs);
        if (index < samples_.size()) {
          samples_[index].after = std::move(reply);
        } else {
          samples_.push_back({.prompt = prompts[index], .before = std::move(reply)});
        }
      } catch (const InputError& error) {
        problem = fmt::format("{}, item {}: {}", config_.where("sample_prompts"), index + 1, error.what());
      }
    }
  }
  on_first_rank(runtime_, "answering sample_prompts", [&] {
    if (!problem.empty()) throw InputError(problem);
    observer_.on_samples(samples_);
  });
}

Answer SampleAnswers::answer_prompt(std::size_t index, RunningModel& model, Inputs& inputs) const {
  observer_.on_progress("answering sample_prompts", static_cast<std::int64_t>(index),
                        std::ssize(config_.sample_prompts));
  std::string text;
  const StopReason reason = model.reply(inputs.tokenizer(), chat_,
                                        {.prompt = config_.sample_prompts[index],
                                         .options = {.max_new_tokens = config_.sample_max_new_tokens},
                                         .on_text = [&](std::string_view piece) { text += piece; }});
  return {.text = std::move(text), .cut_short = reason != StopReason::EndOfText};
}

}  // namespace fp8train::job
