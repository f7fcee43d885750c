// Softmax cross-entropy and its gradient. A block takes a row: one pass finds its largest logit and its sum of
// exponentials together, and a second writes the gradient. The start of the row waits for it in shared memory.
#include <algorithm>
#include <limits>

#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {
namespace {

constexpr int kWidth = 8;
constexpr int kPacks = 2;
constexpr float kLowest = std::numeric_limits<float>::lowest();

using Values = Floats<kWidth>;

enum class Pass : std::uint8_t { First, Second };

__device__ __forceinline__ float fast_exp(float x) { return ptx::fast_exp2(x * kLog2E); }

struct Uncapped {
  __device__ static float value(float logit) { return logit; }
  __device__ static float slope(float /*capped*/) { return 1; }
};

struct Softcap {
  __device__ float value(float logit) const { return limit * tanhf(logit * inverse); }
  /// Where the value is `capped`.
  __device__ float slope(float capped) const { return fmaf(-capped * inverse, capped * inverse, 1); }

  float limit;
  float inverse;
};

/// A row of capped logits. A vocabulary is often odd, so the row's first piece is cut short to align all the others.
template <class Format, class Cap>
class Row {
 public:
  using Code = CodeOf<Format>;

  /// Each thread keeps its first `kept` pieces from one pass to the next. No other thread reads them.
  __device__ Row(const Code* logits, std::int64_t classes, Cap cap, int kept)
      : logits_(logits),
        classes_(classes),
        cap_(cap),
        kept_(kept),
        start_(blockIdx.x * classes),
        skew_(static_cast<int>(reinterpret_cast<std::uintptr_t>(logits + start_) / sizeof(Code) % kWidth)) {}

  /// In each round a thread has kPacks pieces.
  __device__ int rounds() const {
    return static_cast<int>(ceil_div(classes_ + skew_, std::int64_t{blockDim.x} * kPacks * kWidth));
  }

  __device__ __forceinline__ Piece piece(int round, int pack) const {
    const std::int64_t begin = ((std::int64_t{round} * kPacks + pack) * blockDim.x + threadIdx.x) * kWidth - skew_;
    const std::int64_t column = larger<std::int64_t>(begin, 0);
    return {blockIdx.x, column, start_ + column, count_within<kWidth>(smaller(begin + kWidth, classes_) - column)};
  }

  /// Calls body(piece, logits) for this thread's pieces of a round. Missing logits are -∞.
  template <class Body>
  __device__ __forceinline__ void visit(Pass pass, int round, const Body& body) const {
    Piece pieces[kPacks];
    Pack<Format, kWidth> packs[kPacks];
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      pieces[i] = piece(round, i);
      const int index = round * kPacks + i;
      packs[i] = pass == Pass::Second && index < kept_
                     ? Pack<Format, kWidth>::load_whole(kept_piece(index))
                     : load<Format, kWidth>(logits_, pieces[i].first, pieces[i].count);
    }
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int index = round * kPacks + i;
      if (pass == Pass::First && index < kept_) packs[i].store_shared(kept_piece(index));
      Values values = decode(packs[i]);
#pragma unroll
      for (float& value : values.value) value = cap_.value(value);
      values.fill_tail(pieces[i].count, -from_bits(kInfinityBits));
      body(pieces[i], values);
    }
  }

  __device__ float logit(std::int64_t label) const {
    return label < classes_ ? cap_.value(Format::decode(logits_[start_ + label])) : from_bits(kNanBits);
  }

  __device__ float slope(float logit) const { return cap_.slope(logit); }

 private:
  __device__ static Code* kept_piece(int index) {
    return dynamic_shared<Code>() + (index * blockDim.x + threadIdx.x) * std::size_t{kWidth};
  }

  const Code* logits_;
  std::int64_t classes_;
  Cap cap_;
  int kept_;
  std::int64_t start_;
  int skew_;
};

struct Softmax {
  float largest = kLowest;  ///< Finite, so that logits of -∞ give zeros. A NaN shows in the sum instead.
  float sum = 0;            ///< Of exp(logit - largest).
};

template <class Format, class Cap>
__device__ __forceinline__ Softmax softmax_of(const Row<Format, Cap>& row) {
  Softmax own;
  for (int round = 0, rounds = row.rounds(); round < rounds; ++round) {
    row.visit(Pass::First, round, [&](const Piece& /*piece*/, Values logits) {
      float largest = own.largest;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) largest = fmaxf(largest, logits[i]);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) logits[i] = fast_exp(logits[i] - largest);
      own = {largest, fmaf(own.sum, fast_exp(own.largest - largest), logits.sum())};
    });
  }
  const float largest = block_max(own.largest);
  return {largest, block_sum(own.sum * fast_exp(own.largest - largest))};
}

struct Gradient {
  Elements<PlainFormats> out;
  const float* seed;  ///< Null if no gradient is wanted.
  bool seed_per_row;
  Magnitude* amax;
};

template <class Format, class Cap>
__device__ __forceinline__ void write_gradient(const Row<Format, Cap>& row, const Softmax& softmax, std::int64_t label,
                                               const Gradient& gradient) {
  const float seed = gradient.seed[gradient.seed_per_row ? blockIdx.x : 0];
  const float inverse_sum = 1 / softmax.sum;
  Magnitude largest = 0;
  // Backwards, because the end of the row is the likeliest to be still in a cache.
  for (int round = row.rounds() - 1; round >= 0; --round) {
    row.visit(Pass::Second, round, [&](const Piece& piece, Values values) {
      const int hot =
          label >= piece.column && label < piece.column + piece.count ? static_cast<int>(label - piece.column) : -1;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float residual = fmaf(fast_exp(values[i] - softmax.largest), inverse_sum, i == hot ? -1.0F : 0.0F);
        values[i] = residual * seed * row.slope(values[i]);
      }
      gradient.out.write(piece.first, piece.count, values);
      values.fill_tail(piece.count, 0);
      largest = larger(largest, values.amax());
    });
  }
  PlainFormats::dispatch(gradient.out.dtype, [&]<class Out>(Out) { largest = round_amax<Out>(largest); });
  emit_block_amax(gradient.amax, largest);
}

template <class Format, class Cap>
__global__ void __launch_bounds__(kMaxBlockThreads)
    cross_entropy(const CodeOf<Format>* logits, std::int64_t classes, Cap cap, int kept, const std::int32_t* labels,
                  double* losses, Gradient gradient) {
  const Row<Format, Cap> row(logits, classes, cap, kept);
  const std::int32_t label = labels[blockIdx.x];
  if (label >= 0) {
    const Softmax softmax = softmax_of(row);
    if (threadIdx.x == 0) losses[blockIdx.x] = logf(softmax.sum) + (double{softmax.largest} - row.logit(label));
    if (gradient.seed != nullptr) write_gradient(row, softmax, label, gradient);
  } else if (gradient.seed != nullptr) {
    for (int i = 0, pieces = row.rounds() * kPacks; i < pieces; ++i) {
      const Piece piece = row.piece(i / kPacks, i % kPacks);
      gradient.out.write(piece.first, piece.count, Values{});
    }
  }
}

/// One block. Without labels every row counts, and either output may be null.
template <class Loss>
__global__ void __launch_bounds__(kThreads) add_losses(const Loss* losses, const std::int32_t* labels,
                                                       std::int64_t rows, float* row_losses, LossTotals* totals) {
  double sum = 0;
  int count = 0;
  for (std::int64_t row = threadIdx.x; row < rows; row += kThreads) {
    const bool counts = labels == nullptr || labels[row] >= 0;
    if (row_losses != nullptr) row_losses[row] = counts ? static_cast<float>(losses[row]) : 0.0F;
    if (!counts) continue;
    sum += losses[row];
    ++count;
  }
  sum = block_sum(sum);
  const std::int64_t counted = labels == nullptr ? rows : block_sum(count);
  if (threadIdx.x == 0 && totals != nullptr) *totals = {totals->sum + sum, totals->count + counted};
}

}  // namespace

// Where a block may have 227 KiB, the rest is left to the L1 cache, through which the loads pass.
std::int64_t kept_logit_bytes(int capability) {
  const int major = capability / 10;
  return std::int64_t{major == 9 || major == 10 ? 192 : 96} << 10;
}

void run(const Context& context, const op::CrossEntropy& op) {
  const std::int64_t rows = rows_of(op.logits);
  const std::int64_t classes = columns_of(op.logits);
  const auto* labels = op.labels.data<std::int32_t>();
  const Tensor losses = Tensor::empty(context.device, {rows, sizeof(double)}, DType::U8);
  const Gradient gradient{.out = Elements<PlainFormats>(op.logits_grad),
                          .seed = op.logits_grad.defined() ? op.seed.data<float>() : nullptr,
                          .seed_per_row = op.logits_grad.defined() && op.seed.numel() > 1,
                          .amax = begin_amax(op.amax)};
  // Large blocks keep few rows in flight, so that the L2 cache can hold them for the second pass.
  const std::int64_t threads = std::min<std::int64_t>(
      round_up(ceil_div(classes + kWidth, std::int64_t{kPacks} * kWidth), kWarpSize), kMaxBlockThreads);
  const std::int64_t piece_bytes = threads * kWidth * size_of(op.logits.dtype());  // Of all threads.
  const std::int64_t room = op.logits_grad.defined() ? kept_logit_bytes(context.capability) : 0;
  const std::int64_t kept = std::min(ceil_div(classes + kWidth, threads * kWidth), room / piece_bytes);
  const auto start = [&]<class Cap>(Cap cap) {
    PlainFormats::dispatch(op.logits.dtype(), [&]<class Format>(Format) {
      launch(context, {.grid = rows, .block = threads, .shared_bytes = kept * piece_bytes}, cross_entropy<Format, Cap>,
             op.logits.data<CodeOf<Format>>(), classes, cap, static_cast<int>(kept), labels, losses.data<double>(),
             gradient);
    });
  };
  op.softcap > 0 ? start(Softcap{op.softcap, 1 / op.softcap}) : start(Uncapped{});
  launch(context, {.grid = 1, .block = kThreads}, add_losses<double>, losses.data<double>(), labels, rows,
         data_if_defined<float>(op.losses), op.totals.defined() ? op.totals.data() : nullptr);
}

void run(const Context& context, const op::SumLosses& op) {
  launch(context, {.grid = 1, .block = kThreads}, add_losses<float>, op.losses.data<float>(), nullptr,
         op.losses.numel(), nullptr, op.totals.data());
}

}  // namespace fp8train::cuda
