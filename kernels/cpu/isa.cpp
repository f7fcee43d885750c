#include "kernels/cpu/isa.hpp"

namespace fp8train {

std::string_view to_string(Isa isa) {
  switch (isa) {
    case Isa::Avx2:
      return "avx2";
    case Isa::Avx512:
      return "avx512";
    case Isa::Avx512Bf16:
      return "avx512_bf16";
    default:
      return "portable";
  }
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas = {Isa::Portable};
#ifdef FP8TRAIN_CPU_X86
  // These are the features in target.hpp. F16C is older than both AVX2 and FMA, and no CPU has them without it.
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back(Isa::Avx2);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq")) {
    return isas;
  }
  isas.push_back(Isa::Avx512);
  if (!__builtin_cpu_supports("avx512bf16")) return isas;
  // On AMD's cores vdpbf16ps does twice the work of FP32 FMA in the same time, and on Intel's half.
  isas.insert(__builtin_cpu_is("intel") ? isas.end() - 1 : isas.end(), Isa::Avx512Bf16);
#endif
  return isas;
}

namespace cpu {

using ScratchBytes = std::int64_t(const op::Matmul& matmul, int threads);

namespace portable {
Dispatch dispatch;
ScratchBytes scratch_bytes;
}  // namespace portable
namespace avx2 {
Dispatch dispatch;
ScratchBytes scratch_bytes;
}  // namespace avx2
namespace avx512 {
Dispatch dispatch;
ScratchBytes scratch_bytes;
}  // namespace avx512
namespace avx512_bf16 {
Dispatch dispatch;
ScratchBytes scratch_bytes;
}  // namespace avx512_bf16

Dispatch& dispatch_for([[maybe_unused]] Isa isa) {
#ifdef FP8TRAIN_CPU_X86
  if (isa == Isa::Avx512Bf16) return avx512_bf16::dispatch;
  if (isa == Isa::Avx512) return avx512::dispatch;
  if (isa == Isa::Avx2) return avx2::dispatch;
#endif
  return portable::dispatch;
}

std::int64_t scratch_bytes([[maybe_unused]] Isa isa, const op::Matmul& matmul, int threads) {
#ifdef FP8TRAIN_CPU_X86
  if (isa == Isa::Avx512Bf16) return avx512_bf16::scratch_bytes(matmul, threads);
  if (isa == Isa::Avx512) return avx512::scratch_bytes(matmul, threads);
  if (isa == Isa::Avx2) return avx2::scratch_bytes(matmul, threads);
#endif
  return portable::scratch_bytes(matmul, threads);
}

}  // namespace cpu
}  // namespace fp8train
