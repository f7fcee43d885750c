// Trains a convolutional network on the MNIST digits, with a model and a loop of its own:
//
//     [mpirun -np N] mnist --config configs/mnist.yaml [--KEY VALUE]...
//
// It saves a checkpoint in output_dir/checkpoint, and continues from one unless overwrite_output_dir is set.
#include <fp8train/fp8train.hpp>
#include <iostream>

namespace ft = fp8train;

namespace {

ft::Tensor relu(const ft::Tensor& x) { return ft::activate(x, ft::Activation::Relu); }

struct Net : ft::Module<Net> {
  static constexpr std::int64_t kFeatures = 9216;  // 12 × 12 × 64

  ft::Conv2d conv1{1, 32, 3};
  ft::Conv2d conv2{32, 64, 3};
  ft::Dropout dropout1{0.25F};
  ft::Linear fc1{kFeatures, 128};
  ft::Dropout dropout2{0.5F};
  ft::Linear fc2{128, 10};

  Net() {
    register_module("conv1", conv1);
    register_module("conv2", conv2);
    register_module("dropout1", dropout1);
    register_module("fc1", fc1);
    register_module("dropout2", dropout2);
    register_module("fc2", fc2);
  }

  ft::Tensor forward(const ft::Tensor& images) {
    ft::Tensor x = relu(conv1(images));
    x = relu(ft::max_pool2d(conv2(x), 2));
    x = dropout1(x.reshape({images.size(0), kFeatures}));
    return fc2(dropout2(relu(fc1(x))));
  }
};

void warn(const std::string& message) { std::cerr << "warning: " << message << '\n'; }

/// Over all images, of which each rank takes a share.
double accuracy(const ft::Runtime& runtime, ft::Engine& engine, Net& net, const ft::Digits& digits,
                std::int64_t batch_size) {
  ft::Sampler sampler(runtime, digits.size(), {.batch_size = batch_size});
  std::int64_t correct = 0;
  {
    const ft::Engine::Evaluation evaluation(engine);
    for (std::int64_t step = 0; step < sampler.steps_per_epoch(); ++step) {
      for (const ft::Selection& batch : sampler.micro_batches(step))
        correct += digits.count_correct(net(digits.images(runtime.device(), batch.examples)), batch.examples);
    }
  }
  return runtime.sum(static_cast<double>(correct)) / static_cast<double>(digits.size());
}

void learn_digits(const ft::Config& config) {
  const ft::Runtime runtime(config.runtime_options());
  const bool prints = runtime.rank() == 0;
  const ft::Mnist mnist = ft::load_mnist(config.get("data_dir"));

  const ft::Plan plan = config.plan(runtime, mnist.train.size());
  if (prints) {
    for (const std::string& warning : runtime.warnings()) warn(warning);
    for (const std::string& warning : plan.warnings) warn(warning);
  }
  ft::Sampler sampler(runtime, mnist.train.size(), plan.sampler);
  Net net;
  ft::Engine engine(runtime, net, plan.engine);

  const auto checkpoint = std::filesystem::path(*config.get("output_dir")) / "checkpoint";
  if (config.get("overwrite_output_dir") == "false" && ft::is_checkpoint(checkpoint)) {
    engine.load(checkpoint);
    if (prints) std::cerr << "continuing after step " << engine.steps() << '\n';
  }

  while (engine.steps() < plan.steps) {
    const std::int64_t targets = std::ssize(sampler.step(engine.steps()).examples);
    for (const ft::Selection& batch : sampler.micro_batches(engine.steps())) {
      const ft::Tensor logits = net(mnist.train.images(runtime.device(), batch.examples));
      const ft::Tensor labels = mnist.train.labels(runtime.device(), batch.examples);
      engine.backward(ft::cross_entropy(logits, labels), {.step_targets = targets});
    }
    const ft::StepReport report = engine.step();

    const auto is_due = [&](std::int64_t every) {
      return report.step == plan.steps || (every > 0 && report.step % every == 0);
    };
    for (const std::string& warning : report.warnings) warn(warning);
    if (prints && report.skipped) warn("skipped a step: " + report.skip_reason);
    if (prints && is_due(plan.logging_steps)) std::cout << "step " << report.step << " loss " << report.loss << '\n';
    if (is_due(plan.save_steps)) engine.save(checkpoint);
    if (is_due(plan.eval_steps)) {
      const double share = accuracy(runtime, engine, net, mnist.test, plan.sampler.batch_size);
      if (prints) std::cout << "step " << report.step << " eval_accuracy " << share << '\n';
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::cout << std::unitbuf;
  learn_digits(ft::Config(argc, argv));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
