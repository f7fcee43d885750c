#include "kernels/cpu/matmul/fixed_point.hpp"

#include <limits>

#include "kernels/common/float_bits.hpp"
#include "kernels/cpu/matmul/pairs.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

constexpr int kTileVectors = kTileColumns / kLanes;

// ---- Rounding. On the right a lane is a line; on the left a line has all lanes, which are then folded.

/// BF16 magnitudes order as their codes do, with infinity and NaN last.
FP8TRAIN_INLINE Shorts raise_codes(Shorts largest, Floats pairs) {
  const Shorts codes = as<Shorts>(pairs) & 0x7fff;
  return codes > largest ? codes : largest;
}

/// The biased exponent of the larger code in each word.
FP8TRAIN_INLINE Ints exponents_of(Shorts largest) {
  const Ints first = (as<Ints>(largest) & 0xffff) >> 7;
  const Ints second = as<Ints>(largest) >> 23;
  return first > second ? first : second;
}

FP8TRAIN_INLINE Floats powers_of_two(Ints exponents) { return as<Floats>((exponents + kFloatBias) << 23); }

/// Adding it rounds to an integer, which it leaves in the last bits.
constexpr float kRounder = 0x1.8p23F;

FP8TRAIN_INLINE Words last_bits(Floats first, Floats second) {
  return (as<Words>(first) & 0xffff) | as<Words>(second) << 16;
}

using Unsigneds = std::uint16_t __attribute__((vector_size(sizeof(Words))));

/// The step of a line, which two passes over it find.
class Step {
 public:
  /// No step is subnormal, and that of zeros is 1, so that its product with another is not: Intel's cores are slow
  /// there.
  FP8TRAIN_INLINE explicit Step(Ints largest_exponent) : finite_(largest_exponent < 0xff) {
    const Ints exponent = largest_exponent - kFloatBias - 13;
    exponent_ = exponent > 1 - kFloatBias ? exponent : 1 - kFloatBias;
    exponent_ = largest_exponent == 0 ? 0 : exponent_;
  }

  /// In steps, so that they do not overflow, and with a negligible floor, so that they are never subnormal.
  FP8TRAIN_INLINE Floats add_squares(Floats sums, Floats pairs) const {
    const Floats first = first_of(pairs) * inverse();
    const Floats second = second_of(pairs) * inverse();
    return sums + multiply_add(first, first, multiply_add(second, second, broadcast(0x1p-60F)));
  }

  FP8TRAIN_INLINE void limit_norm(Floats squares) {
    constexpr float kLargestSquares = 46000.0F * 46000.0F;  // Leaves room below 2^31 for what rounding adds.
    // Each doubling of the step divides the squares by four.
    const Ints doublings = ((as<Ints>(squares * (1 / kLargestSquares)) >> 23) - kFloatBias + 2) >> 1;
    exponent_ += (doublings > 0) & finite_ ? doublings : 0;
  }

  /// To nearest even.
  FP8TRAIN_INLINE Words round(Floats pairs) const {
    return last_bits(multiply_add(first_of(pairs), inverse(), broadcast(kRounder)),
                     multiply_add(second_of(pairs), inverse(), broadcast(kRounder)));
  }

  FP8TRAIN_INLINE Floats inverse() const { return powers_of_two(-exponent_); }

  FP8TRAIN_INLINE Floats size() const {
    return finite_ ? powers_of_two(exponent_) : broadcast(std::numeric_limits<float>::quiet_NaN());
  }

 private:
  Ints finite_;
  Ints exponent_;
};

/// Rounds the running sum of each half of each lane, and gives its differences. The sums start spread over a step, so
/// that together they also keep what is too small for any one of them.
class RunningSums {
 public:
  FP8TRAIN_INLINE RunningSums()
      : first_((__builtin_convertvector(lane_indices(), Floats) + 0.25F) * (1.0F / kLanes) - 0.5F), second_(-first_) {}

  FP8TRAIN_INLINE Words round(Floats pairs, const Step& step) {
    first_ = multiply_add(first_of(pairs), step.inverse(), first_);
    second_ = multiply_add(second_of(pairs), step.inverse(), second_);
    const Unsigneds before = rounded_;
    rounded_ = as<Unsigneds>(last_bits(first_ + kRounder, second_ + kRounder));
    return as<Words>(rounded_ - before);
  }

 private:
  Floats first_;
  Floats second_;
  Unsigneds rounded_{};
};

template <FixedPointRounding Rounding>
void row_to_fixed_point(float* row, std::int64_t words) {
  Shorts codes{};
  for (std::int64_t i = 0; i < words; i += kLanes) codes = raise_codes(codes, load(row + i));
  Step step(spread_max(exponents_of(codes)));
  Floats squares{};
  for (std::int64_t i = 0; i < words; i += kLanes) squares = step.add_squares(squares, load(row + i));
  step.limit_norm(spread_sum(squares));
  RunningSums sums;
  Words corrections{};
  for (std::int64_t i = 0; i < words; i += kLanes) {
    const Floats pairs = load(row + i);
    const Words integers = Rounding == FixedPointRounding::KeepSum ? sums.round(pairs, step) : step.round(pairs);
    store_bits(row + i, integers);
    corrections += multiply_pairs(integers, as<Words>(as<Longs>(integers) >> 32));
  }
  row[words] = step.size()[0];
  store_bits(row + words + 1, spread_sum(corrections)[0]);
}

// ---- Multiplying. The instructions are written out: GCC 12 would hoist the products above the sums, and spill them.
// So they also need no build of their own for VNNI.

template <IntegerUnits Units>
FP8TRAIN_INLINE Ints add_products(Ints sums, Words a, Words b) {
#if defined(FP8TRAIN_CPU_EMULATION)
  sums = as<Ints>(as<Words>(sums) + multiply_pairs(a, b));
#elif defined(FP8TRAIN_CPU_AVX512)
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
  if constexpr (Units == IntegerUnits::MultiplyAdd) {
    asm("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "+x"(a) : "x"(b));
  } else {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  }
#endif
  return sums;
}

FP8TRAIN_INLINE Words add_halves(Words a, Words b) { return as<Words>(as<Unsigneds>(a) + as<Unsigneds>(b)); }

/// Not through a float: on a Zen 4, vbroadcastss costs this loop a third of its speed.
FP8TRAIN_INLINE Words spread_word(const float* word) { return Words{} + load_bits<std::uint32_t>(word); }

/// How many of a tile's vectors take Winograd's form. With two of three, half of all instructions multiply, as half
/// of a Zen's four ports can.
template <IntegerUnits Units>
constexpr int kWinogradVectors = Units == IntegerUnits::Vnni ? 0 : 2;

/// out[Rows, kTileColumns] = left × right. If it is inlined, or given more to do, GCC 12 spills its sums.
template <IntegerUnits Units, int Rows>
[[gnu::noinline]] void multiply_tile(const WordMatrix left, const float* right, std::int64_t depth, float* out) {
  constexpr int kWinograd = kWinogradVectors<Units>;
  const std::int64_t words = ceil_div(depth, 2);
  const std::int64_t trailer = words_for(Packing::Pair, depth);
  const float* const steps = right + trailer * kTileColumns;
  const float* const corrections = steps + kTileColumns;
  Ints sums[Rows * kTileVectors];
#pragma GCC unroll 18
  for (int i = 0; i < Rows * kTileVectors; ++i) {
    const Words both = spread_word(left.row(i / kTileVectors) + trailer + 1) +
                       load_bits<Words>(corrections + i % kTileVectors * kLanes);
    sums[i] = i % kTileVectors < kWinograd ? as<Ints>(-both) : Ints{};
  }

  const auto next_rows = reinterpret_cast<std::uintptr_t>(left.row(Rows));
  std::int64_t word = 0;
  do {
    prefetch(next_rows + word * Rows * sizeof(float));
    Words b0[kTileVectors];
    Words b1[kTileVectors];
#pragma GCC unroll 3
    for (int v = 0; v < kTileVectors; ++v) {
      b0[v] = load_bits<Words>(right + word * kTileColumns + v * kLanes);
      b1[v] = load_bits<Words>(right + (word + 1) * kTileColumns + v * kLanes);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Words a0 = spread_word(left.row(row) + word);
      const Words a1 = spread_word(left.row(row) + word + 1);
#pragma GCC unroll 3
      for (int v = 0; v < kTileVectors; ++v) {
        Ints& sum = sums[row * kTileVectors + v];
        sum = v < kWinograd ? add_products<Units>(sum, add_halves(a0, b1[v]), add_halves(a1, b0[v]))
                            : add_products<Units>(add_products<Units>(sum, a0, b0[v]), a1, b1[v]);
      }
    }
  } while ((word += 2) < words);

#pragma GCC unroll 18
  for (int i = 0; i < Rows * kTileVectors; ++i) {
    const Floats unit = left.row(i / kTileVectors)[trailer] * load(steps + i % kTileVectors * kLanes);
    store(out + i * kLanes, __builtin_convertvector(sums[i], Floats) * unit);
  }
}

template <IntegerUnits Units, int Rows>
void add_tile(const WordMatrix left, const float* right, std::int64_t depth, float* sums) {
  alignas(64) float tile[Rows * kTileColumns];
  multiply_tile<Units, Rows>(left, right, depth, tile);
  for (std::int64_t i = 0; i < Rows * kTileColumns; i += kLanes) store(sums + i, load(sums + i) + load(tile + i));
}

/// Covers the rows from `row` on with the tallest tiles that fit.
template <IntegerUnits Units, int Rows = kFixedPointTileRows>
void multiply_rows(const PackedMatmul& matmul, std::int64_t row = 0) {
  for (; row + Rows <= matmul.rows; row += Rows) {
    const auto run = matmul.accumulate ? add_tile<Units, Rows> : multiply_tile<Units, Rows>;
    run(matmul.left.from(row, 0), matmul.right.data, matmul.depth, matmul.sums.row(row));
  }
  if constexpr (Rows > 1) {
    if (row < matmul.rows) multiply_rows<Units, (Rows > 4 ? 4 : Rows / 2)>(matmul, row);
  }
}

}  // namespace

void left_to_fixed_point(const WordMatrix& left, std::int64_t lines, std::int64_t depth, FixedPointRounding rounding) {
  using enum FixedPointRounding;
  const auto round_row = rounding == KeepSum ? row_to_fixed_point<KeepSum> : row_to_fixed_point<Nearest>;
  for (std::int64_t line = 0; line < lines; ++line) round_row(left.row(line), words_for(Packing::Pair, depth));
}

void right_to_fixed_point(const WordMatrix& panel, std::int64_t depth) {
  const std::int64_t words = words_for(Packing::Pair, depth);
  for (std::int64_t column = 0; column < kTileColumns; column += kLanes) {
    const WordMatrix lines{panel.data + column, kTileColumns};
    Shorts codes{};
    for (std::int64_t i = 0; i < words; ++i) codes = raise_codes(codes, load(lines.row(i)));
    Step step(exponents_of(codes));
    Floats squares{};
    for (std::int64_t i = 0; i < words; ++i) squares = step.add_squares(squares, load(lines.row(i)));
    step.limit_norm(squares);
    Words corrections{};
    for (std::int64_t i = 0; i < words; i += 2) {
      const Words even = step.round(load(lines.row(i)));
      const Words odd = step.round(load(lines.row(i + 1)));
      store_bits(lines.row(i), even);
      store_bits(lines.row(i + 1), odd);
      corrections += multiply_pairs(even, odd);
    }
    store(lines.row(words), step.size());
    store_bits(lines.row(words + 1), corrections);
  }
}

void multiply_fixed_point(const PackedMatmul& matmul, IntegerUnits units) {
  using enum IntegerUnits;
  if (units == VnniAndAdders) return multiply_rows<VnniAndAdders>(matmul);
  multiply_rows<kLanes == 16 ? Vnni : MultiplyAdd>(matmul);
}

FP8TRAIN_CPU_END
