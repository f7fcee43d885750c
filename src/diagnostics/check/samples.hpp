// The kinds of input that the cases draw on.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "diagnostics/check/estimate.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train::check {

using Values = std::vector<double>;

inline constexpr std::array kPlainDTypes{DType::F32, DType::BF16, DType::F16};

/// How a tensor holds its values.
struct Storage {
  Storage(DType type, Scaling scales = Scaling::None) : dtype(type), scaling(scales) {}

  DType dtype;
  Scaling scaling;
};

/// Random values in a bell around `mean`.
struct Fill {
  std::string_view name;
  double mean = 0;
  double reach = 2.5;             ///< The farthest from the mean.
  int binades = 1;                ///< Each value is halved fewer times than this, at random.
  bool zero_blocks = false;       ///< Every third run of 128 values in a row is zero.
  std::optional<double> special;  ///< Replaces one value.
  double position = 0;            ///< Of `special`: 0 is the first index and 1 the last.
};

inline constexpr Fill kNormal{.name = "normal"};
inline constexpr Fill kZeros{.name = "zeros", .reach = 0};
inline constexpr Fill kTiny{.name = "tiny", .reach = 1e-38};
inline constexpr Fill kHuge{.name = "huge", .reach = 1e30};
/// Spans more than the range of any 8-bit or scaled dtype, so some values underflow.
inline constexpr Fill kWide{.name = "wide", .reach = 1000, .binades = 48, .zero_blocks = true};
inline constexpr Fill kNanInside{.name = "nan-inside", .special = kNan, .position = 0.5};
inline constexpr std::array kNonFiniteFills{
    Fill{.name = "nan-first", .special = kNan, .position = 0},
    kNanInside,
    Fill{.name = "nan-last", .special = kNan, .position = 1},
    Fill{.name = "inf-first", .special = kInfinity, .position = 0},
    Fill{.name = "inf-inside", .special = kInfinity, .position = 0.5},
    Fill{.name = "inf-last", .special = kInfinity, .position = 1},
};

std::vector<Fill> all_fills();

struct Sample {
  Shape shape;
  Fill fill = kNormal;
  bool bare = false;  ///< Leaves out the operation's optional arguments.
};

/// Enough elements for a backend to spread over its threads.
inline Sample large_sample() { return {{141, 712}}; }

/// What every operation on a matrix must take: empty, odd and whole-block shapes, and each awkward fill.
std::vector<Sample> samples();

/// samples(), and for BF16 the large one: how work is split does not depend on the dtype.
std::vector<Sample> samples(DType dtype);

Values transpose(const Values& matrix, std::int64_t rows, std::int64_t columns);

Values magnitudes(Values values);

/// Without their errors.
Values values_of(const Estimates& estimates);

double amax_of(const Values& values);

}  // namespace fp8train::check
