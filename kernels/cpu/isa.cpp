#include "kernels/cpu/isa.hpp"

#include <array>

#ifdef FP8TRAIN_CPU_X86
#include <cpuid.h>
#endif

namespace fp8train {
namespace {

#ifdef FP8TRAIN_CPU_X86
/// Clang's __builtin_cpu_supports() has no name for it before version 18.
bool has_avx_vnni() {
  unsigned features = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 && (features & bit_AVXVNNI) != 0;
}
#endif

}  // namespace

std::string_view to_string(Isa isa) {
  constexpr std::array kNames{"portable", "avx2", "avx_vnni", "avx512", "avx512_vnni", "avx512_bf16", "neon"};
  return kNames[static_cast<std::size_t>(isa)];
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas = {Isa::Portable};
#ifdef FP8TRAIN_CPU_X86
  // These are the features in target.hpp. F16C is older than both AVX2 and FMA, and no CPU has them without it.
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back(Isa::Avx2);
  if (has_avx_vnni()) isas.push_back(Isa::AvxVnni);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq")) {
    return isas;
  }
  isas.push_back(Isa::Avx512);
  if (!__builtin_cpu_supports("avx512vnni")) return isas;
  isas.push_back(Isa::Avx512Vnni);
  if (!__builtin_cpu_supports("avx512bf16")) return isas;
  // On AMD's cores vdpbf16ps does twice the work of FP32 FMA in the same time, and on Intel's half.
  isas.insert(__builtin_cpu_is("intel") ? isas.end() - 1 : isas.end(), Isa::Avx512Bf16);
#elif defined(FP8TRAIN_CPU_ARM)
  isas.push_back(Isa::Neon);
#endif
  return isas;
}

namespace cpu {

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
namespace neon {
Dispatch dispatch;
ScratchBytes scratch_bytes;
}  // namespace neon

Kernels kernels_for([[maybe_unused]] Isa isa) {
  using enum IntegerUnits;
#ifdef FP8TRAIN_CPU_X86
  if (isa == Isa::Avx2) return {avx2::dispatch, avx2::scratch_bytes, MultiplyAdd};
  if (isa == Isa::AvxVnni) return {avx2::dispatch, avx2::scratch_bytes, VnniAndAdders};
  // Intel's cores have two ports for 512 bits, so there vpmaddwd and vpaddd are no faster than two FMAs.
  if (isa == Isa::Avx512) return {avx512::dispatch, avx512::scratch_bytes, None};
  if (isa == Isa::Avx512Vnni) return {avx512::dispatch, avx512::scratch_bytes, Vnni};
  if (isa == Isa::Avx512Bf16) return {avx512_bf16::dispatch, avx512_bf16::scratch_bytes, VnniAndAdders};
#elif defined(FP8TRAIN_CPU_ARM)
  if (isa == Isa::Neon) return {neon::dispatch, neon::scratch_bytes, None};
#endif
  return {portable::dispatch, portable::scratch_bytes, None};
}

}  // namespace cpu
}  // namespace fp8train
