// The causal depthwise convolution. A vector holds neighbouring channels of one token.
#include <algorithm>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/prefetcher.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

constexpr std::int64_t kBandChannels = 256;
constexpr std::int64_t kRowsAhead = 8;

/// Numbers for each channel of a band, and each distance back from a token.
struct alignas(64) Taps {
  float* operator[](std::int64_t distance) { return data[distance]; }
  const float* operator[](std::int64_t distance) const { return data[distance]; }

  float data[op::kLargestCausalWidth][kBandChannels] = {};
};

FP8TRAIN_INLINE Floats sigmoid(Floats x) { return 1.0F / (1.0F + exp(-x)); }

/// A task: some channels of all tokens.
template <DType D>
class Band {
 public:
  template <class Operation>
  Band(const Operation& op, const Chunk& chunk)
      : channels_(op.filters.size(0)),
        width_(op.filters.size(-1)),
        tokens_(op.positions.numel()),
        first_(chunk.begin),
        count_(chunk.end - chunk.begin),
        positions_(op.positions.template data<std::int32_t>()),
        in_(op.in.template data<Stored<D>>() + op.in.numel() - tokens_ * channels_) {
    float filters[kBandChannels * op::kLargestCausalWidth];
    Elements(op.filters).read(first_ * width_, count_ * width_, filters);
    for (std::int64_t c = 0; c < count_; ++c) {
      for (std::int64_t d = 0; d < width_; ++d) weights_[d][c] = filters[place(c, d)];
    }
  }

  void forward(Stored<D>* out) const {
    for (std::int64_t token = 0; token < tokens_; ++token) {
      prefetch_row(in_, token + kRowsAhead);
      prefetch_row(out, token + kRowsAhead);
      const std::int64_t taps = taps_of(token);
      for (std::int64_t c = 0; c < count_; c += kLanes) {
        const Floats sum = convolve(token, taps, c);
        store<D>(out + at(token, c), sum * sigmoid(sum), count_ - c);
      }
    }
  }

  /// From the last token to the first, so that a token's gradient is complete once its own sum is passed back.
  void backward(const Stored<D>* out_grad, Stored<D>* in_grad, float* filters_grad) const {
    Taps pending;  // What later tokens have passed back to this one, and to those before it.
    Taps weight_grads;
    for (std::int64_t token = tokens_ - 1; token >= 0; --token) {
      for (const Stored<D>* rows : {in_, out_grad, static_cast<const Stored<D>*>(in_grad)})
        prefetch_row(rows, token - kRowsAhead);
      const std::int64_t taps = taps_of(token);
      for (std::int64_t c = 0; c < count_; c += kLanes) {
        const Floats sum = convolve(token, taps, c);
        const Floats gate = sigmoid(sum);
        const Floats grad = load<D>(out_grad + at(token, c), count_ - c) * gate * (1.0F + sum * (1.0F - gate));
        store<D>(in_grad + at(token, c), multiply_add(grad, load(weights_[0] + c), load(pending[0] + c)), count_ - c);
        for (std::int64_t d = 1; d < taps; ++d) {
          store(pending[d - 1] + c, multiply_add(grad, load(weights_[d] + c), load(pending[d] + c)));
        }
        store(pending[taps - 1] + c, Floats{});
        for (std::int64_t d = 0; filters_grad != nullptr && d < taps; ++d) {
          store(weight_grads[d] + c, multiply_add(grad, input(token - d, c), load(weight_grads[d] + c)));
        }
      }
    }
    for (std::int64_t c = 0; filters_grad != nullptr && c < count_; ++c) {
      for (std::int64_t d = 0; d < width_; ++d) filters_grad[place(first_ + c, d)] += weight_grads[d][c];
    }
  }

 private:
  std::int64_t at(std::int64_t token, std::int64_t channel) const { return token * channels_ + first_ + channel; }
  std::int64_t place(std::int64_t channel, std::int64_t distance) const {
    return (channel + 1) * width_ - 1 - distance;
  }
  std::int64_t taps_of(std::int64_t token) const { return std::min(width_, positions_[token] + std::int64_t{1}); }

  FP8TRAIN_INLINE Floats input(std::int64_t token, std::int64_t channel) const {
    return load<D>(in_ + at(token, channel), count_ - channel);
  }

  FP8TRAIN_INLINE Floats convolve(std::int64_t token, std::int64_t taps, std::int64_t channel) const {
    Floats sum{};
    for (std::int64_t d = 0; d < taps; ++d)
      sum = multiply_add(load(weights_[d] + channel), input(token - d, channel), sum);
    return sum;
  }

  /// A band's rows are too short and far apart for the CPU's own prefetcher.
  FP8TRAIN_INLINE void prefetch_row(const Stored<D>* rows, std::int64_t token) const {
    if (token < 0 || token >= tokens_) return;
    const auto first = reinterpret_cast<std::uintptr_t>(rows + at(token, 0));
    for (std::int64_t byte = 0; byte < count_ * size_of(D); byte += kLineBytes) prefetch(first + byte);
  }

  std::int64_t channels_;
  std::int64_t width_;
  std::int64_t tokens_;
  std::int64_t first_;
  std::int64_t count_;
  const std::int32_t* positions_;
  const Stored<D>* in_;  ///< From token 0 on.
  Taps weights_;
};

}  // namespace

void run(const Context& context, const op::CausalConvolve& op) {
  with_plain_dtype(op.in.dtype(), [&]<DType D>() {
    parallel_for(context, op.filters.size(0), kBandChannels,
                 [&](const Chunk& chunk) { Band<D>(op, chunk).forward(op.out.data<Stored<D>>()); });
  });
}

void run(const Context& context, const op::CausalConvolveBackward& op) {
  with_plain_dtype(op.in.dtype(), [&]<DType D>() {
    parallel_for(context, op.filters.size(0), kBandChannels, [&](const Chunk& chunk) {
      Band<D>(op, chunk).backward(op.out_grad.data<Stored<D>>(), op.in_grad.data<Stored<D>>(),
                                  data_if_defined<float>(op.filters_grad));
    });
  });
}

FP8TRAIN_CPU_END
