#pragma once

#include <cstdint>
#include <string_view>

namespace fp8train {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  F32,
  BF16,
  F16,
  E4M3,   ///< FP8 without infinities: at most 448.
  E5M2,   ///< FP8 with more range and less precision: at most 57344.
  UE4M4,  ///< For the library's own use: an unsigned 8-bit float, for the root of the second moment at OptLevel::O4.
  I32,
  I64,
  U8,
};

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::I64:
      return 8;
    case DType::F32:
    case DType::I32:
      return 4;
    case DType::BF16:
    case DType::F16:
      return 2;
    default:
      return 1;
  }
}

constexpr bool is_floating(DType dtype) { return dtype != DType::I32 && dtype != DType::I64 && dtype != DType::U8; }

/// "fp32", "bf16", "e4m3" and so on.
std::string_view to_string(DType dtype);

}  // namespace fp8train
