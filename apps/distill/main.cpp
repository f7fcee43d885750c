// Trains the config's model on its data, and on the predictions of a teacher with the same tokenizer:
//
//     [mpirun -np N] distill FILE TEACHER [--KEY VALUE]...
#include <fp8train/fp8train.hpp>
#include <iostream>

namespace ft = fp8train;

namespace {

constexpr double kTemperature = 2;

void warn(const std::string& message) { std::cerr << "warning: " << message << '\n'; }

/// KL(teacher ‖ student) of the softened predictions, with one target a row (Hinton et al., 2015).
ft::Loss distillation_loss(const ft::Tensor& student_logits, const ft::Tensor& teacher_logits) {
  const ft::Tensor student = ft::log_softmax(student_logits / kTemperature);
  const ft::Tensor teacher = ft::log_softmax(teacher_logits / kTemperature);
  return kTemperature * kTemperature * ft::sum_loss(ft::sum(ft::exp(teacher) * (teacher - student), -1));
}

void distill(const ft::Config& config, const ft::Config& teacher_config) {
  const ft::Runtime runtime(config.runtime_options());
  ft::LanguageModel student(runtime, config, {.on_warning = warn});
  const ft::TrainingData data = student.load_data();
  const ft::Plan plan = config.plan(runtime, data.train.size());
  ft::Sampler sampler(runtime, data.train.size(), plan.sampler);
  ft::Engine engine(runtime, student.module(), plan.engine);

  ft::LanguageModel teacher(runtime, teacher_config, {.on_warning = warn});
  for (const ft::NamedParameter& named : teacher.module().parameters()) named.parameter.freeze();
  ft::Engine teacher_engine(runtime, teacher.module(), {.precision = ft::Precision::BF16});
  const auto predict = [&](const ft::Batch& batch) {
    const ft::Engine::Evaluation evaluation(teacher_engine);
    return teacher.target_logits(batch).logits;
  };

  while (engine.steps() < plan.steps) {
    const auto [batches, targets] = data.train.load(sampler, engine.steps());
    for (const ft::Batch& batch : batches) {
      const ft::Tensor teacher_logits = predict(batch);
      const auto [logits, labels] = student.target_logits(batch);
      const ft::Loss loss = ft::cross_entropy(logits, labels) + distillation_loss(logits, teacher_logits);
      engine.backward(loss / 2, {.step_targets = targets});
    }
    const ft::StepReport report = engine.step();
    if (runtime.rank() == 0)
      std::cout << "step " << report.step << " data " << report.loss_terms[0] << " teacher " << report.loss_terms[1]
                << '\n';
  }
  student.save(engine, *config.get("output_dir"));

  for (const std::string& prompt : config.get_list("sample_prompts")) {
    const std::string reply = student.generate(engine, prompt, {.max_new_tokens = 32});
    if (runtime.rank() == 0) std::cout << prompt << reply << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw ft::InputError("usage: distill FILE TEACHER [--KEY VALUE]...");
  std::cout << std::unitbuf;
  const ft::Config teacher(
      argv[1], {"--model_name_or_path", argv[2], "--model_revision=main", "--from_scratch=false", "--lora_r=0"});
  distill(ft::Config(argv[1], {argv + 3, argv + argc}), teacher);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
