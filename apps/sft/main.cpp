// Fine-tunes a language model with a loop of its own:
//
//     [mpirun -np N] sft --config FILE [--KEY VALUE]...
//
// It continues from output_dir/checkpoint if there is one, unless overwrite_output_dir is set.
#include <fp8train/fp8train.hpp>
#include <iostream>

namespace ft = fp8train;

namespace {

void warn(const std::string& message) { std::cerr << "warning: " << message << '\n'; }

/// The mean loss over all examples, of which each rank takes a share.
double evaluate(const ft::Runtime& runtime, ft::Engine& engine, ft::LanguageModel& model, const ft::Examples& examples,
                std::int64_t batch_size) {
  ft::Sampler sampler(runtime, examples.size(), {.batch_size = batch_size});
  double sum = 0;
  std::int64_t count = 0;
  {
    const ft::Engine::Evaluation evaluation(engine);
    for (std::int64_t step = 0; step < sampler.steps_per_epoch(); ++step) {
      const auto [batches, targets] = examples.load(sampler, step);
      for (const ft::Batch& batch : batches) sum += model.loss(batch).sum();
      count += targets;
    }
  }
  return runtime.sum(sum) / static_cast<double>(count);
}

void fine_tune(const ft::Config& config) {
  const ft::Runtime runtime(config.runtime_options());
  const bool prints = runtime.rank() == 0;
  ft::LanguageModel model(runtime, config, {.on_warning = warn});
  const ft::TrainingData data = model.load_data();

  const ft::Plan plan = config.plan(runtime, data.train.size());
  if (prints) {
    for (const std::string& warning : runtime.warnings()) warn(warning);
    for (const std::string& warning : plan.warnings) warn(warning);
  }
  ft::Sampler sampler(runtime, data.train.size(), plan.sampler);
  ft::Engine engine(runtime, model.module(), plan.engine);

  const std::filesystem::path output_dir = *config.get("output_dir");
  const std::filesystem::path checkpoint = output_dir / "checkpoint";
  if (config.get("overwrite_output_dir") == "false" && ft::is_checkpoint(checkpoint)) {
    engine.load(checkpoint);
    if (prints) std::cerr << "continuing after step " << engine.steps() << '\n';
  }

  while (engine.steps() < plan.steps) {
    const auto [batches, targets] = data.train.load(sampler, engine.steps());
    for (const ft::Batch& batch : batches) engine.backward(model.loss(batch), {.step_targets = targets});
    const ft::StepReport report = engine.step();

    const auto is_due = [&](std::int64_t every) {
      return report.step == plan.steps || (every > 0 && report.step % every == 0);
    };
    for (const std::string& warning : report.warnings) warn(warning);
    if (prints && report.skipped) warn("skipped a step: " + report.skip_reason);
    if (prints && is_due(plan.logging_steps)) std::cout << "step " << report.step << " loss " << report.loss << '\n';
    if (plan.save_steps > 0 && is_due(plan.save_steps)) engine.save(checkpoint);
    if (data.validation && is_due(plan.eval_steps)) {
      const double loss = evaluate(runtime, engine, model, *data.validation, plan.sampler.batch_size);
      if (prints) std::cout << "step " << report.step << " eval_loss " << loss << '\n';
    }
  }
  model.save(engine, output_dir);
}

}  // namespace

int main(int argc, char** argv) try {
  std::cout << std::unitbuf;
  fine_tune(ft::Config(argc, argv));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
