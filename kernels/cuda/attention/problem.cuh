// What all attention kernels are given.
#pragma once

#include <cstdint>

#include "kernels/common/formats.hpp"
#include "kernels/cuda/dropout.cuh"
#include "kernels/operations.hpp"

namespace fp8train::cuda::attention {

/// A column of heads: row i starts `stride` elements after row i - 1.
template <class Code>
struct Rows {
  Code* first;
  std::int64_t stride;

  __device__ Code* operator[](std::int64_t row) const { return first + row * stride; }
};

struct Problem {
  explicit Problem(const op::AttentionProblem& problem)
      : offsets(problem.offsets.data<std::int32_t>()),
        sequences(static_cast<int>(problem.offsets.numel() - 1)),
        tokens(static_cast<int>(rows_of(problem.qkv))),
        heads(problem.heads),
        key_value_heads(problem.key_value_heads),
        head_size(static_cast<int>(columns_of(problem.qkv)) / (heads + 2 * key_value_heads)),
        max_length(static_cast<int>(problem.max_length)),
        window(static_cast<int>(problem.window > 0 ? smaller(problem.window, problem.max_length) : problem.max_length)),
        causal(problem.causal),
        scale(problem.scale),
        mask(problem.dropout) {}

  __host__ __device__ int qkv_heads() const { return heads + 2 * key_value_heads; }
  /// Query heads that share a key and value head.
  __host__ __device__ int group_size() const { return heads / key_value_heads; }

  // Of positions in a sequence of `length`. Without the causal mask, every query sees what the last one does.
  __device__ int first_key(int query) const { return larger(query - window + 1, 0); }
  __device__ int last_key(int query, int length) const { return causal ? query : length - 1; }
  __device__ int first_query(int key) const { return causal ? key : 0; }
  __device__ int end_query(int key, int length) const { return key + smaller(length - key, window); }
  __device__ bool sees(int query, int key, int length) const {
    return static_cast<unsigned>(last_key(query, length) - key) < static_cast<unsigned>(window);
  }
  /// Whether each of the queries sees each of the keys.
  __device__ bool sees_all(int query, int queries, int key, int keys, int length) const {
    return sees(query, key + keys - 1, length) && sees(query + queries - 1, key, length);
  }

  // One head from token `start` on, in a tensor shaped like qkv or like the output.
  template <class Code>
  __device__ Rows<Code> queries(Code* qkv, int start, int head) const {
    return rows(qkv, qkv_heads(), start, head);
  }
  template <class Code>
  __device__ Rows<Code> keys(Code* qkv, int start, int group) const {
    return rows(qkv, qkv_heads(), start, heads + group);
  }
  template <class Code>
  __device__ Rows<Code> values(Code* qkv, int start, int group) const {
    return rows(qkv, qkv_heads(), start, heads + key_value_heads + group);
  }
  template <class Code>
  __device__ Rows<Code> outputs(Code* out, int start, int head) const {
    return rows(out, heads, start, head);
  }

  /// The index into an array [heads, tokens].
  __device__ std::int64_t query_index(int token, int head) const { return std::int64_t{head} * tokens + token; }

  const std::int32_t* offsets;
  int sequences;
  int tokens;
  int heads;
  int key_value_heads;
  int head_size;
  int max_length;
  int window;  ///< The most keys that a query sees.
  bool causal;
  float scale;
  Mask mask;

 private:
  template <class Code>
  __device__ Rows<Code> rows(Code* data, int heads_in_row, int start, int head) const {
    const std::int64_t stride = std::int64_t{heads_in_row} * head_size;
    return {data + start * stride + std::int64_t{head} * head_size, stride};
  }
};

template <class Code>
struct Forward {
  const Code* qkv;
  Code* out;
  float* log_sum;
  Magnitude* amax;
};

/// What the backward pass needs to know of one head of one query, in one 16-byte load.
struct __align__(16) QueryFacts {
  float log_sum;
  float mean_weight_grad;  ///< out · out_grad, which equals Σ probability × its gradient.
  RandomKey dropout_key;
};

template <class Code>
struct Backward {
  const Code* qkv;
  const Code* out_grad;
  const QueryFacts* facts;  ///< [heads, tokens].
  Code* qkv_grad;
  Magnitude* amax;
};

// Each is defined for format::BF16 and format::F16, and the plain ones also for format::F32.

/// The flash kernels take a positive scale, and aligned tensors with heads of a multiple of 8 elements, up to this
/// many.
inline constexpr int kLargestFlashHead = 256;

template <class Format>
void flash(const Context& context, const Problem& problem, const Forward<typename Format::Code>& data);
template <class Format>
void flash(const Context& context, const Problem& problem, const Backward<typename Format::Code>& data);
template <class Format>
void plain(const Context& context, const Problem& problem, const Forward<typename Format::Code>& data);
template <class Format>
void plain(const Context& context, const Problem& problem, const Backward<typename Format::Code>& data);

}  // namespace fp8train::cuda::attention
