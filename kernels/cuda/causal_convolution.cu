// The causal depthwise convolution. A thread takes one channel of a band of tokens, with its filter in registers.
#include "core/tensor_impl.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"

namespace fp8train::cuda {
namespace {

constexpr int kTaps = op::kLargestCausalWidth;
constexpr std::int64_t kBandTokens = 32;

/// A number for each distance back from a token.
using Taps = Floats<kTaps>;

/// A thread's work.
struct Strand {
  std::int64_t band;
  std::int64_t channel;
  std::int64_t begin;
  std::int64_t end;
};

template <class Format>
struct Filtering {
  template <class Operation>
  explicit Filtering(const Operation& op)
      : tokens(op.positions.numel()),
        channels(op.filters.size(0)),
        width(static_cast<int>(op.filters.size(-1))),
        in(op.in.template data<CodeOf<Format>>() + op.in.numel() - tokens * channels),
        positions(op.positions.template data<std::int32_t>()),
        filters(op.filters) {}

  std::int64_t bands() const { return ceil_div(tokens, kBandTokens); }

  /// Past the last band, it has no tokens.
  __device__ __forceinline__ Strand strand() const {
    const std::int64_t band = thread_index() / channels;
    return {band, thread_index() % channels, band * kBandTokens, smaller(tokens, (band + 1) * kBandTokens)};
  }

  __device__ __forceinline__ std::int64_t place(std::int64_t channel, int distance) const {
    return (channel + 1) * width - 1 - distance;
  }

  __device__ __forceinline__ Taps weights(std::int64_t channel) const {
    Taps taps{};
#pragma unroll
    for (int d = 0; d < kTaps; ++d) {
      if (d >= width) continue;
      PlainFormats::dispatch(filters.dtype, [&]<class Stored>(Stored) {
        taps[d] = Stored::decode(static_cast<const CodeOf<Stored>*>(filters.data)[place(channel, d)]);
      });
    }
    return taps;
  }

  __device__ __forceinline__ int taps_of(std::int64_t token) const { return smaller(width - 1, positions[token]) + 1; }

  /// The first `taps` inputs, and zeros.
  __device__ __forceinline__ Taps inputs(std::int64_t token, std::int64_t channel, int taps) const {
    Taps values;
#pragma unroll
    for (int d = 0; d < kTaps; ++d) values[d] = d < taps ? Format::decode(in[(token - d) * channels + channel]) : 0.0F;
    return values;
  }

  std::int64_t tokens;
  std::int64_t channels;
  int width;
  const CodeOf<Format>* in;  ///< From token 0 on.
  const std::int32_t* positions;
  Elements<PlainFormats> filters;
};

__device__ __forceinline__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

template <class Format>
__global__ void __launch_bounds__(kThreads) convolve_causally(Filtering<Format> job, CodeOf<Format>* out) {
  const auto [band, channel, begin, end] = job.strand();
  const Taps weights = job.weights(channel);
  for (std::int64_t token = begin; token < end; ++token) {
    const float sum = add_products(0, weights, job.inputs(token, channel, job.taps_of(token)));
    out[token * job.channels + channel] = Format::encode(sum * sigmoid(sum));
  }
}

/// Goes backwards, from the last token that reads the band. `band_sums` is optional, with a row for each band.
template <class Format>
__global__ void __launch_bounds__(kThreads) pass_back_causally(Filtering<Format> job, const CodeOf<Format>* out_grad,
                                                               CodeOf<Format>* in_grad, float* band_sums) {
  const auto [band, channel, begin, end] = job.strand();
  if (begin >= end) return;
  const Taps weights = job.weights(channel);
  Taps pending{};  // What later tokens have passed back to this one, and to those before it.
  Taps weight_grads{};
  for (std::int64_t token = smaller(job.tokens, end + job.width - 1) - 1; token >= begin; --token) {
    const std::int64_t index = token * job.channels + channel;
    const int taps = job.taps_of(token);
    const Taps inputs = job.inputs(token, channel, taps);
    const float sum = add_products(0, weights, inputs);
    const float gate = sigmoid(sum);
    const float grad = Format::decode(out_grad[index]) * gate * (1 + sum * (1 - gate));
#pragma unroll
    for (int d = 0; d < kTaps; ++d) {
      if (d < taps) pending[d] = fmaf(grad, weights[d], pending[d]);
      if (d < taps && token < end) weight_grads[d] = fmaf(grad, inputs[d], weight_grads[d]);
    }
    if (token < end) in_grad[index] = Format::encode(pending[0]);
#pragma unroll
    for (int d = 1; d < kTaps; ++d) pending[d - 1] = pending[d];
    pending[kTaps - 1] = 0;
  }
  if (band_sums == nullptr) return;
#pragma unroll
  for (int d = 0; d < kTaps; ++d) {
    if (d < job.width) band_sums[job.place(band * job.channels + channel, d)] = weight_grads[d];
  }
}

}  // namespace

void run(const Context& context, const op::CausalConvolve& op) {
  PlainFormats::dispatch(op.in.dtype(), [&]<class Format>(Format) {
    const Filtering<Format> job(op);
    launch(context, one_thread_each(job.bands() * job.channels), convolve_causally<Format>, job,
           op.out.data<CodeOf<Format>>());
  });
}

void run(const Context& context, const op::CausalConvolveBackward& op) {
  PlainFormats::dispatch(op.in.dtype(), [&]<class Format>(Format) {
    const Filtering<Format> job(op);
    const Tensor band_sums = op.filters_grad.defined()
                                 ? Tensor::empty(context.device, {job.bands(), op.filters.numel()}, DType::F32)
                                 : Tensor();
    launch(context, one_thread_each(job.bands() * job.channels), pass_back_causally<Format>, job,
           op.out_grad.data<CodeOf<Format>>(), op.in_grad.data<CodeOf<Format>>(), data_if_defined<float>(band_sums));
    if (band_sums.defined()) run(context, op::ColumnSums{.in = band_sums, .sums = op.filters_grad});
  });
}

}  // namespace fp8train::cuda
