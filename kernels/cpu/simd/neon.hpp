// The primitives of simd.hpp for the NEON of Armv8.0. simd/portable.hpp says what each does.
#pragma once

#include <cstring>

#include "kernels/cpu/simd/types.hpp"

FP8TRAIN_CPU_BEGIN

FP8TRAIN_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

/// Neither instruction for them will do: FMAX keeps a NaN in `a`, and FMAXNM drops one in `b`.
FP8TRAIN_INLINE Floats max(Floats a, Floats b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
FP8TRAIN_INLINE Floats min(Floats a, Floats b) { return vbslq_f32(vcltq_f32(a, b), a, b); }

FP8TRAIN_INLINE Words widen(Halves x) { return vmovl_u16(x); }
FP8TRAIN_INLINE Halves narrow(Words x) { return vmovn_u32(x); }

FP8TRAIN_INLINE Floats from_f16(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
FP8TRAIN_INLINE Halves to_f16(Floats x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

FP8TRAIN_INLINE Halves load_signed_bytes(const std::uint8_t* from) {
  std::uint32_t bytes = 0;
  std::memcpy(&bytes, from, sizeof(bytes));
  return vreinterpret_u16_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(bytes)))));
}

FP8TRAIN_INLINE void copy_part(void* to, const void* from, std::int64_t bytes) { std::memcpy(to, from, bytes); }

FP8TRAIN_CPU_END
