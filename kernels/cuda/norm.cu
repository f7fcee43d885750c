// The residual addition and the LayerNorm or RMSNorm. A block takes a few rows, one after another, and has just enough
// threads to hold a row in registers. A row that is too wide for that is cut into spans, which are read more than once.
#include <algorithm>

#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kWidth = 8;
constexpr int kParts = 2;
constexpr int kShare = kParts * kWidth;

using Values = Floats<kShare>;

/// A row of the `moments` tensor.
struct Moments {
  float mean;
  float inverse_deviation;
};

struct Layout {
  explicit Layout(const Tensor& matrix)
      : rows(rows_of(matrix)),
        columns(columns_of(matrix)),
        threads(static_cast<int>(
            std::clamp<std::int64_t>(round_up(ceil_div(columns, kShare), kWarpSize), kWarpSize, kMostThreads))),
        spans(static_cast<int>(std::max<std::int64_t>(ceil_div(columns, std::int64_t{threads} * kShare), 1))) {}

  std::int64_t rows;
  std::int64_t columns;
  int threads;
  int spans;
};

/// A thread's columns in one span: kParts runs, each next to those of its neighbours.
class Share {
 public:
  __device__ __forceinline__ Share(const Layout& layout, int span)
      : first_((std::int64_t{span} * kParts * layout.threads + threadIdx.x) * kWidth), step_(layout.threads * kWidth) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) counts_[part] = count_within<kWidth>(layout.columns - column(part));
  }

  /// From the row that starts at data[start].
  template <class Format>
  __device__ __forceinline__ Pack<Format, kShare> read(const CodeOf<Format>* data, std::int64_t start = 0) const {
    constexpr int kWords = Pack<Format, kWidth>::kWords;
    Pack<Format, kShare> all;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const auto pack = load<Format, kWidth>(data, start + column(part), counts_[part]);
#pragma unroll
      for (int i = 0; i < kWords; ++i) all.word[part * kWords + i] = pack.word[i];
    }
    return all;
  }

  template <class Format>
  __device__ __forceinline__ void write(CodeOf<Format>* data, std::int64_t start,
                                        const Pack<Format, kShare>& all) const {
    constexpr int kWords = Pack<Format, kWidth>::kWords;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Pack<Format, kWidth> pack;
#pragma unroll
      for (int i = 0; i < kWords; ++i) pack.word[i] = all.word[part * kWords + i];
      store(data, start + column(part), counts_[part], pack);
    }
  }

  /// Zeros what lies past the row's end.
  __device__ __forceinline__ void trim(Values& values) const {
    if (counts_[kParts - 1] == kWidth) return;
#pragma unroll
    for (int i = 0; i < kShare; ++i) values[i] = i % kWidth < counts_[i / kWidth] ? values[i] : 0.0F;
  }

  __device__ __forceinline__ Values centred(Values values, float mean) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) values[i] -= mean;
    trim(values);
    return values;
  }

 private:
  __device__ std::int64_t column(int part) const { return first_ + std::int64_t{part} * step_; }

  std::int64_t first_;
  int step_;
  int counts_[kParts];
};

// ---- Forward

/// More than one, so that fewer blocks queue up for the amax.
constexpr int kForwardRows = 4;

template <class Format, class Code = CodeOf<Format>>
struct Forward {
  const Code* in;
  const Code* stream;
  const float* weight;
  const float* bias;
  float epsilon;
  bool centred;
  Code* sum;
  Code* out;  ///< Null if a cast computes it again.
  Moments* moments;
  Magnitude* amax;
};

/// Stores the sum and returns it rounded, which is all that the backward pass sees of it.
template <class Format>
__device__ __forceinline__ Values add_stream(const Forward<Format>& data, const Share& share, std::int64_t start) {
  const auto in = share.read<Format>(data.in, start);
  if (data.stream == nullptr) return decode(in);
  const auto stream = share.read<Format>(data.stream, start);
  Values values = decode(in);
  const auto sum = encode<Format>(values += decode(stream));
  share.write(data.sum, start, sum);
  return decode(sum);
}

/// Returns the amax of this thread's results.
template <class Format>
__device__ __forceinline__ Magnitude normalise_row(const Layout& layout, const Forward<Format>& data,
                                                   std::int64_t row) {
  const std::int64_t start = row * layout.columns;
  const auto size = static_cast<float>(layout.columns);
  Values held{};
  float total = 0;
  for (int span = 0; span < layout.spans; ++span) {
    held = add_stream(data, Share(layout, span), start);
    total += held.sum();
  }
  const float mean = data.centred ? block_sum(total) / size : 0;
  const auto centred = [&](const Share& share) {
    if (layout.spans > 1) held = decode(share.read<Format>(data.stream != nullptr ? data.sum : data.in, start));
    return share.centred(held, mean);
  };

  // A second pass, because the mean of the squares cancels badly when a row's mean is large.
  float squares = 0;
  for (int span = 0; span < layout.spans; ++span) {
    const Values x = centred(Share(layout, span));
    squares = add_products(squares, x, x);
  }
  const float inverse_deviation = 1 / sqrtf(block_sum(squares) / size + data.epsilon);
  if (threadIdx.x == 0) data.moments[row] = {mean, inverse_deviation};
  if (data.out == nullptr && data.amax == nullptr) return 0;

  Magnitude largest = 0;
  for (int span = 0; span < layout.spans; ++span) {
    const Share share(layout, span);
    const Values weight = decode(share.read<format::F32>(data.weight));
    const Values bias = data.bias != nullptr ? decode(share.read<format::F32>(data.bias)) : Values{};
    Values x = centred(share) * inverse_deviation;
#pragma unroll
    for (int i = 0; i < kShare; ++i) x[i] = fmaf(x[i], weight[i], bias[i]);
    if (data.out != nullptr) share.write(data.out, start, encode<Format>(x));
    share.trim(x);
    largest = larger(largest, x.amax());
  }
  return largest;
}

template <class Format>
__global__ void __launch_bounds__(kMostThreads) add_norm(Layout layout, Forward<Format> data) {
  Magnitude largest = 0;
  for (std::int64_t row = blockIdx.x; row < layout.rows; row += gridDim.x) {
    largest = larger(largest, normalise_row(layout, data, row));
  }
  emit_block_amax(data.amax, round_amax<Format>(largest));
}

// ---- Backward

/// Each block leaves two rows of partial sums, so it takes at least this many rows.
constexpr int kBackwardRows = 8;

/// As many as run at once, since a second wave of a few blocks would take as long as the first. The kernel's launch
/// bounds let a multiprocessor hold kMostThreads. The order of the sums follows this number, and so the kind of GPU.
std::int64_t backward_blocks(const Context& context, const Layout& layout) {
  const int wave = context.multiprocessors * (kMostThreads / layout.threads);
  return std::min<std::int64_t>(ceil_div(layout.rows, kBackwardRows), std::max(wave / layout.spans, 1));
}

template <class Format, class Code = CodeOf<Format>>
struct Backward {
  const Code* sum;
  const Moments* moments;
  const float* weight;
  bool centred;
  const Code* out_grad;
  const Code* sum_grad;
  Code* in_grad;
  float* weight_parts;  ///< Optional, with a row for each blockIdx.x.
  float* bias_parts;
  Magnitude* amax;
};

/// A block writes only span blockIdx.y, so that its column sums stay in registers. It reads that span last.
template <class Format>
__global__ void __launch_bounds__(kMostThreads) add_norm_backward(Layout layout, Backward<Format> data) {
  const auto own_span = static_cast<int>(blockIdx.y);
  const Share own(layout, own_span);
  const auto size = static_cast<float>(layout.columns);
  Values weight_grad{};
  Values bias_grad{};
  Magnitude largest = 0;
  for (std::int64_t row = blockIdx.x; row < layout.rows; row += gridDim.x) {
    const std::int64_t start = row * layout.columns;
    const Moments moments = data.moments[row];
    const auto sum_grad = data.sum_grad != nullptr ? own.read<Format>(data.sum_grad, start) : Pack<Format, kShare>{};
    Values normalised;
    Values grad;
    float2 sums{};
    int span = own_span;
    do {
      span = span + 1 < layout.spans ? span + 1 : 0;
      const Share share(layout, span);
      const auto sum = share.read<Format>(data.sum, start);
      const auto out_grad = share.read<Format>(data.out_grad, start);
      const Values weight = decode(share.read<format::F32>(data.weight));
      normalised = share.centred(decode(sum), moments.mean) * moments.inverse_deviation;
      grad = decode(out_grad);
      if (span == own_span) {
        bias_grad += grad;
#pragma unroll
        for (int i = 0; i < kShare; ++i) weight_grad[i] = fmaf(grad[i], normalised[i], weight_grad[i]);
      }
#pragma unroll
      for (int i = 0; i < kShare; ++i) grad[i] *= weight[i];
      sums = {sums.x + grad.sum(), add_products(sums.y, grad, normalised)};
    } while (span != own_span);

    sums = across_warps(float2{warp_sum(sums.x), warp_sum(sums.y)}, [](float2 a, float2 b) {
      return float2{a.x + b.x, a.y + b.y};
    });
    const float mean = data.centred ? sums.x / size : 0;
    const float along = sums.y / size;
    Values result = decode(sum_grad);
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      result[i] = fmaf(fmaf(-along, normalised[i], grad[i] - mean), moments.inverse_deviation, result[i]);
    }
    own.write(data.in_grad, start, encode<Format>(result));
    own.trim(result);
    largest = larger(largest, result.amax());
  }
  const std::int64_t start = blockIdx.x * layout.columns;
  if (data.weight_parts != nullptr) own.write(data.weight_parts, start, encode<format::F32>(weight_grad));
  if (data.bias_parts != nullptr) own.write(data.bias_parts, start, encode<format::F32>(bias_grad));
  emit_block_amax(data.amax, round_amax<Format>(largest));
}

}  // namespace

void run(const Context& context, const op::AddNorm& op) {
  const Layout layout(op.in);
  PlainFormats::dispatch(op.in.dtype(), [&]<class Format>(Format) {
    using Code = CodeOf<Format>;
    const Forward<Format> data{.in = op.in.data<Code>(),
                               .stream = data_if_defined<Code>(op.stream),
                               .weight = op.weight.data<float>(),
                               .bias = data_if_defined<float>(op.bias),
                               .epsilon = op.epsilon,
                               .centred = op.centred,
                               .sum = data_if_defined<Code>(op.sum),
                               .out = data_if_defined<Code>(op.out),
                               .moments = op.moments.data<Moments>(),
                               .amax = begin_amax(op.amax)};
    launch(context, {.grid = ceil_div(layout.rows, kForwardRows), .block = layout.threads}, add_norm<Format>, layout,
           data);
  });
}

void run(const Context& context, const op::AddNormBackward& op) {
  const Layout layout(op.sum);
  const std::int64_t blocks = backward_blocks(context, layout);
  const auto parts_for = [&](const Tensor& total) {
    return total.defined() ? Tensor::empty(context.device, {blocks, layout.columns}, DType::F32) : Tensor();
  };
  const Tensor weight_parts = parts_for(op.weight_grad);
  const Tensor bias_parts = parts_for(op.bias_grad);
  PlainFormats::dispatch(op.sum.dtype(), [&]<class Format>(Format) {
    using Code = CodeOf<Format>;
    const Backward<Format> data{.sum = op.sum.data<Code>(),
                                .moments = op.moments.data<Moments>(),
                                .weight = op.weight.data<float>(),
                                .centred = op.centred,
                                .out_grad = op.out_grad.data<Code>(),
                                .sum_grad = data_if_defined<Code>(op.sum_grad),
                                .in_grad = op.in_grad.data<Code>(),
                                .weight_parts = data_if_defined<float>(weight_parts),
                                .bias_parts = data_if_defined<float>(bias_parts),
                                .amax = begin_amax(op.amax)};
    launch(context, {.grid = {blocks, layout.spans}, .block = layout.threads}, add_norm_backward<Format>, layout, data);
  });
  if (weight_parts.defined()) run(context, op::ColumnSums{.in = weight_parts, .sums = op.weight_grad});
  if (bias_parts.defined()) run(context, op::ColumnSums{.in = bias_parts, .sums = op.bias_grad});
}

}  // namespace fp8train::cuda
