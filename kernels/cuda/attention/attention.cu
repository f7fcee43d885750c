// Chooses between the flash and the plain kernels, and prepares the backward pass of both.
#include <algorithm>
#include <initializer_list>
#include <string>

#include "kernels/cuda/attention/problem.cuh"
#include "kernels/cuda/context.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {
namespace {

using attention::Problem;
using attention::QueryFacts;

constexpr int kLanesPerQuery = 8;

template <class Format, class Code = CodeOf<Format>>
__global__ void __launch_bounds__(kThreads) gather_query_facts(Problem problem, const Code* out, const Code* out_grad,
                                                               const float* log_sum, QueryFacts* facts) {
  const std::int64_t row = thread_index() / kLanesPerQuery;
  const bool present = row < std::int64_t{problem.tokens} * problem.heads;
  const auto part = static_cast<int>(threadIdx.x % kLanesPerQuery);
  float sum = 0;
  constexpr int kWidth = kPackSize<Format>;
  for (int column = part * kWidth; present && column < problem.head_size; column += kLanesPerQuery * kWidth) {
    const std::int64_t first = row * problem.head_size + column;
    const int count = count_within<kWidth>(problem.head_size - column);
    const auto values = load<Format>(out, first, count);
    const auto grads = load<Format>(out_grad, first, count);
    sum = add_products(sum, decode(values), decode(grads));
  }
  sum = warp_sum<kLanesPerQuery>(sum);
  if (!present || part != 0) return;

  const auto token = static_cast<int>(row / problem.heads);
  const auto head = static_cast<int>(row % problem.heads);
  const std::int64_t index = problem.query_index(token, head);
  facts[index] = {log_sum[index], sum, problem.mask.row_key(token).with(head)};
}

/// Why 16-bit tensors cannot take the flash kernels; empty if they can.
std::string obstacle_to_flash(const Problem& problem, std::initializer_list<const void*> pointers) {
  const auto is_aligned = [](const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer) % kAccessBytes == 0;
  };
  if (problem.head_size % kPackSize<format::BF16> != 0 || problem.head_size > attention::kLargestFlashHead) {
    return "the head size is " + std::to_string(problem.head_size) + ", and not a multiple of 8 up to " +
           std::to_string(attention::kLargestFlashHead);
  }
  if (!(problem.scale > 0)) return "its scale is not positive";
  return std::all_of(pointers.begin(), pointers.end(), is_aligned) ? "" : "a tensor is not aligned to 16 bytes";
}

template <class Format, class Data>
void attend(const Context& context, const op::AttentionProblem& source, const Data& data,
            std::initializer_list<const void*> pointers) {
  const Problem problem(source);
  if (problem.tokens == 0) return;
  if (!context.plain_attention) {
    std::string obstacle = "its inputs are FP32";
    if constexpr (sizeof(CodeOf<Format>) == 2) {
      obstacle = obstacle_to_flash(problem, pointers);
      if (obstacle.empty()) return attention::flash<Format>(context, problem, data);
    }
    context.fallbacks->note("attention runs without tensor cores, which is much slower, because " + obstacle);
  }
  attention::plain<Format>(context, problem, data);
}

template <class Format, class Code = CodeOf<Format>>
void run_in(const Context& context, const op::Attention& op) {
  const attention::Forward<Code> data{.qkv = op.problem.qkv.data<Code>(),
                                      .out = op.out.data<Code>(),
                                      .log_sum = op.log_sum.data<float>(),
                                      .amax = begin_amax(op.amax)};
  attend<Format>(context, op.problem, data, {data.qkv, data.out});
}

template <class Format, class Code = CodeOf<Format>>
void run_in(const Context& context, const op::AttentionBackward& op) {
  const std::int64_t queries = op.log_sum.numel();
  const Tensor facts = Tensor::empty(context.device, {queries, sizeof(QueryFacts)}, DType::U8);
  launch(context, one_thread_each(queries * kLanesPerQuery), gather_query_facts<Format>, Problem(op.problem),
         op.out.data<const Code>(), op.out_grad.data<const Code>(), op.log_sum.data<const float>(),
         facts.data<QueryFacts>());

  const attention::Backward<Code> data{.qkv = op.problem.qkv.data<Code>(),
                                       .out_grad = op.out_grad.data<Code>(),
                                       .facts = facts.data<QueryFacts>(),
                                       .qkv_grad = op.qkv_grad.data<Code>(),
                                       .amax = begin_amax(op.amax)};
  attend<Format>(context, op.problem, data, {data.qkv, data.out_grad, data.qkv_grad});
}

template <class Operation>
void dispatch(const Context& context, const Operation& op) {
  PlainFormats::dispatch(op.problem.qkv.dtype(), [&]<class Format>(Format) { run_in<Format>(context, op); });
}

}  // namespace

void run(const Context& context, const op::Attention& op) { dispatch(context, op); }

void run(const Context& context, const op::AttentionBackward& op) { dispatch(context, op); }

}  // namespace fp8train::cuda
