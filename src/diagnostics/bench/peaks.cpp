#include <fmt/core.h>

#include <cstdint>

#include "backend/cpu/resources.hpp"
#include "diagnostics/bench/harness.hpp"
#include "kernels/cpu/isa.hpp"

namespace fp8train::bench {
namespace {

#ifdef __x86_64__
constexpr std::int64_t kSteps = 1'000'000;

// Each loop repeats its instructions on 14 independent sums, enough to hide its latency. Assembly, so that the compiler
// can neither merge the sums nor drop them.
#define FP8TRAIN_ON_EACH_SUM(instruction) ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" instruction "\n.endr\n"
#define FP8TRAIN_PEAK_LOOP(instruction)                                                                         \
  std::int64_t steps = kSteps;                                                                                  \
  asm volatile("vzeroall\n1:\n" FP8TRAIN_ON_EACH_SUM(instruction) "dec %0\njnz 1b\nvzeroupper"                  \
               : "+r"(steps)                                                                                    \
               :                                                                                                \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
                 "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

constexpr std::int64_t kSums = 14;

void fma_avx2() { FP8TRAIN_PEAK_LOOP("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\sum"); }
void fma_avx512() { FP8TRAIN_PEAK_LOOP("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\sum"); }
void dot_avx512() { FP8TRAIN_PEAK_LOOP("vdpbf16ps %%zmm14, %%zmm15, %%zmm\\sum"); }
void integer_dot_avx_vnni() { FP8TRAIN_PEAK_LOOP("%{vex%} vpdpwssd %%ymm14, %%ymm15, %%ymm\\sum"); }
void integer_dot_avx512() { FP8TRAIN_PEAK_LOOP("vpdpwssd %%zmm14, %%zmm15, %%zmm\\sum"); }

// These have the mix of instructions of kernels/cpu/matmul/fixed_point.cpp, and count the terms that it stands for.
void winograd_dot_avx2() {
  FP8TRAIN_PEAK_LOOP(
      "vpaddw %%ymm14, %%ymm14, %%ymm15\nvpaddw %%ymm14, %%ymm15, %%ymm15\n"
      "vpmaddwd %%ymm14, %%ymm15, %%ymm15\nvpaddd %%ymm15, %%ymm\\sum, %%ymm\\sum");
}
void winograd_dot_avx512() {
  FP8TRAIN_PEAK_LOOP("vpaddw %%zmm14, %%zmm14, %%zmm15\nvpdpwssd %%zmm14, %%zmm15, %%zmm\\sum");
}

/// The CPU's matmuls fall short of its arithmetic, so they would make too low a peak.
void measure_cpu_arithmetic(Harness& harness, int threads) {
  const cpu::Context context{.threads = threads > 0 ? threads : usable_cores(),
                             .pool = harness.device().memory().pool()};
  const auto measure = [&](const std::string& name, Bound bound, std::int64_t flops_per_sum, void (*loop)()) {
    const std::int64_t loops = std::int64_t{4} * context.threads;
    harness.measure_peak(name, {bound, static_cast<double>(loops * kSteps * kSums * flops_per_sum)},
                         [&] { cpu::parallel_for(context, loops, 1, [&](const cpu::Chunk&) { loop(); }); });
  };
  if (is_supported(Isa::Avx2)) measure("fp32 fma avx2", Bound::Fp32, 16, fma_avx2);
  if (is_supported(Isa::Avx512)) measure("fp32 fma avx512", Bound::Fp32, 32, fma_avx512);
  if (is_supported(Isa::Avx512Bf16)) measure("bf16 dot product avx512", Bound::Bf16, 64, dot_avx512);
  if (is_supported(Isa::Avx2)) measure("int16 winograd avx2", Bound::Fp8, 64, winograd_dot_avx2);
  if (is_supported(Isa::AvxVnni)) measure("int16 dot product avx_vnni", Bound::Fp8, 32, integer_dot_avx_vnni);
  if (is_supported(Isa::Avx512Vnni)) {
    measure("int16 dot product avx512", Bound::Fp8, 64, integer_dot_avx512);
    measure("int16 winograd avx512", Bound::Fp8, 96, winograd_dot_avx512);
  }
}
#else
void measure_cpu_arithmetic(Harness& /*harness*/, int /*threads*/) {}
#endif

void measure_memory(Harness& harness) {
  Backend& backend = backend_of(harness.device());
  const auto vector = [&] { return harness.random({harness.sizes().stream_elements}, DType::F32); };
  const op::Add add{.a = vector(), .b = vector(), .out = vector()};
  harness.measure_peak("memory copy", traffic({add.a, add.out}),
                       [&] { backend.copy(add.out.data(), add.a.data(), add.a.nbytes()); });
  const op::Amax read{.in = add.a, .amax = Tensor::empty(harness.device(), {1}, DType::F32)};
  harness.measure_peak("memory read", traffic({read.in}), [&] { backend.run(read); });
  harness.measure_peak("memory add", traffic({add.a, add.b, add.out}), [&] { backend.run(add); });
}

void measure_square_matmul(Harness& harness, Bound bound, DType operands, DType result) {
  const std::int64_t side = harness.sizes().peak_side;
  const Scaling scaling = bound == Bound::Fp8 ? Scaling::PerTensor : Scaling::None;
  const op::Matmul matmul{.a = harness.random({side, side}, operands, scaling),
                          .b = harness.random({side, side}, operands, scaling),
                          .out = Tensor::empty(harness.device(), {side, side}, result)};
  harness.measure_peak(fmt::format("{} matmul of side {}", to_string(operands), side),
                       {bound, 2.0 * static_cast<double>(side * side * side)},
                       [&] { backend_of(harness.device()).run(matmul); });
}

}  // namespace

void measure_peaks(Harness& harness, int threads) {
  measure_memory(harness);
  if (harness.device().name() == "cpu") measure_cpu_arithmetic(harness, threads);
  measure_square_matmul(harness, Bound::Fp32, DType::F32, DType::F32);
  measure_square_matmul(harness, Bound::Bf16, DType::BF16, DType::BF16);
  measure_square_matmul(harness, Bound::Fp8, DType::E4M3, DType::BF16);
}

}  // namespace fp8train::bench
