#include "backend/cpu/cpu_backend.hpp"

#include <cstdlib>
#include <cstring>

#include "backend/backend.hpp"
#include "backend/cpu/resources.hpp"
#include "core/check.hpp"
#include "core/host_memory.hpp"

namespace fp8train {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(std::string kernels_name, const cpu::Kernels& kernels, int threads)
      : Backend(make_host_memory()),
        kernels_name_(std::move(kernels_name)),
        dispatch_(*kernels.dispatch),
        context_{.threads = threads, .pool = pool(), .integers = kernels.integers} {}

  std::string name() const override { return "cpu"; }

  int host_threads() const override { return context_.threads; }

  MatrixAccuracy matrix_accuracy() const override {
    return {.fixed_point = context_.integers != cpu::IntegerUnits::None};
  }

  std::string description() const override {
    return fmt::format("cpu ({}, {} thread{})", kernels_name_, context_.threads, context_.threads == 1 ? "" : "s");
  }

  void run(const op::Operation& operation) override {
    const Pool::Purpose purpose(pool(), MemoryUse::Workspace);
    dispatch_(context_, operation);
  }

  void upload(void* device, const void* host, std::int64_t bytes) override { copy(device, host, bytes); }
  void download(void* host, const void* device, std::int64_t bytes) override { copy(host, device, bytes); }

  void copy(void* to, const void* from, std::int64_t bytes) override {
    cpu::parallel_for(context_, bytes, kBytesPerChunk, [&](const cpu::Chunk& chunk) {
      std::memcpy(static_cast<std::byte*>(to) + chunk.begin, static_cast<const std::byte*>(from) + chunk.begin,
                  chunk.end - chunk.begin);
    });
  }

  void zero(void* device, std::int64_t bytes) override {
    cpu::parallel_for(context_, bytes, kBytesPerChunk, [&](const cpu::Chunk& chunk) {
      std::memset(static_cast<std::byte*>(device) + chunk.begin, 0, chunk.end - chunk.begin);
    });
  }

 private:
  static constexpr std::int64_t kBytesPerChunk = std::int64_t{1} << 20;

  std::string kernels_name_;
  cpu::Dispatch& dispatch_;
  cpu::Context context_;
};

Isa choose_isa(std::optional<Isa> wanted) {
  const std::vector<Isa> supported = supported_isas();
  const char* variable = std::getenv("FP8TRAIN_CPU_ISA");
  if (!wanted && (variable == nullptr || *variable == '\0')) return supported.back();

  const std::string_view name = wanted ? to_string(*wanted) : variable;
  std::string choices;
  for (const Isa isa : supported) {
    if (to_string(isa) == name) return isa;
    choices += fmt::format("{}{}", choices.empty() ? "" : ", ", to_string(isa));
  }
  fail<InputError>("{}'{}' is not an instruction set that this CPU runs; choose one of: {}",
                   wanted ? "" : "FP8TRAIN_CPU_ISA: ", name, choices);
}

}  // namespace

Device make_cpu_device(const CpuOptions& options) {
  const Isa isa = choose_isa(options.isa);
  return make_cpu_device(std::string(to_string(isa)), cpu::kernels_for(isa), options.threads);
}

Device make_cpu_device(std::string kernels_name, const cpu::Kernels& kernels, int threads) {
  if (threads < 0) fail<InputError>("threads is {}; give a positive number, or 0 for all cores", threads);
  return Device(std::make_shared<CpuBackend>(std::move(kernels_name), kernels, threads > 0 ? threads : usable_cores()));
}

}  // namespace fp8train
