#include "diagnostics/bench/harness.hpp"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

namespace fp8train::bench {
namespace {

constexpr std::size_t kLeastSamples = 5;
/// A sample grows until it takes this share of a measurement's time.
constexpr double kSampleShare = 0.04;

double seconds_of(Backend& backend, std::int64_t runs, const std::function<void()>& run) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < runs; ++i) run();
  backend.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Work traffic(std::initializer_list<Tensor> tensors) {
  Work work;
  for (const Tensor& tensor : tensors) work.amount += static_cast<double>(tensor.nbytes());
  return work;
}

bool is_wanted(const Options& options, const std::string& name) {
  const auto matches = [&](const std::string& part) { return name.find(part) != std::string::npos; };
  return options.only.empty() || std::ranges::any_of(options.only, matches);
}

Measurement time_runs(const Device& device, double least_seconds, double amount, const std::function<void()>& run) {
  Backend& backend = backend_of(device);
  seconds_of(backend, 1, run);  // Loads the kernel and fills the pool.
  std::int64_t runs = 1;
  std::vector<double> samples;
  for (double total = 0; samples.size() < kLeastSamples || total < least_seconds;) {
    const double seconds = seconds_of(backend, runs, run);
    if (seconds < kSampleShare * least_seconds) {
      runs *= 2;
      continue;
    }
    total += seconds;
    samples.push_back(seconds / static_cast<double>(runs));
  }
  std::ranges::sort(samples);
  const double median = samples[samples.size() / 2];
  return {.seconds = median, .rate = amount / median, .best_rate = amount / samples.front()};
}

Harness::Harness(Device device, Options options, const Sizes& sizes, Report report)
    : device_(std::move(device)), options_(std::move(options)), sizes_(sizes), report_(std::move(report)) {}

Tensor Harness::random(Shape shape, DType dtype, Scaling scaling) const {
  // Drawing every element would take longer than the benchmarks. A prime period keeps the rows different.
  constexpr std::int64_t kPeriod = 65521;
  Tensor tensor = Tensor::zeros(device_, std::move(shape), dtype, scaling);
  std::mt19937 generator(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(std::min(kPeriod, tensor.numel()));
  for (float& value : values) value = normal(generator);

  const Tensor period = Tensor::from_host(device_, {std::ssize(values)}, values).to(dtype);
  auto* bytes = tensor.data<std::byte>();
  device_.memory().copy(bytes, period.data(), period.nbytes());
  for (std::int64_t filled = period.nbytes(); filled < tensor.nbytes(); filled *= 2) {
    device_.memory().copy(bytes + filled, bytes, std::min(filled, tensor.nbytes() - filled));
  }
  return tensor;
}

Measurement Harness::timed(const std::string& name, Work work, const std::function<void()>& run) const {
  Measurement measurement = time_runs(device_, options_.seconds, work.amount, run);
  measurement.name = name;
  measurement.unit = work.bound == Bound::Memory ? Unit::Bytes : Unit::Flops;
  return measurement;
}

void Harness::measure_peak(const std::string& name, Work work, const std::function<void()>& run) {
  // Users know the peaks by this name.
  const Measurement measurement = timed("ceiling " + name, work, run);
  const auto first = static_cast<std::size_t>(work.bound);
  const std::size_t end = work.bound == Bound::Memory ? first + 1 : peaks_.size();
  for (std::size_t bound = first; bound < end; ++bound) peaks_[bound] = std::max(peaks_[bound], measurement.rate);
  report_(measurement);
}

void Harness::measure(const std::string& name, Work work, const op::Operation& operation) const {
  if (!wants(name)) return;
  Backend& backend = backend_of(device_);
  Measurement measurement = timed(name, work, [&] { backend.run(operation); });
  measurement.peak = peaks_[static_cast<std::size_t>(work.bound)];
  report_(measurement);
}

}  // namespace fp8train::bench
