#include "ops/routing.hpp"

#include <limits>
#include <numeric>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "ops/operands.hpp"
#include "ops/tape.hpp"

namespace fp8train {
namespace {

std::vector<std::int32_t> top_experts(const Tensor& scores, int k) {
  const Tensor indices = Tensor::empty(scores.device(), {scores.size(0), k}, DType::I32);
  backend_of(scores).run(op::TopK{.in = scores, .indices = indices});
  std::vector<std::int32_t> experts(indices.numel());
  if (backend_of(scores).holds_values()) {
    download(indices, experts.data());
  } else {
    // A memory plan spreads the tokens evenly, which gives the most experts a gradient.
    for (std::size_t i = 0; i < experts.size(); ++i) experts[i] = static_cast<std::int32_t>(i % scores.size(1));
  }
  return experts;
}

/// out[i] = Σⱼ rows[indices[i, j]], in FP32.
Tensor sum_of_rows(const Tensor& rows, const Tensor& indices) {
  Tensor out = Tensor::empty(rows.device(), {indices.size(0), rows.size(1)}, rows.dtype());
  backend_of(rows).run(op::Reduce{.function = Reduction::Sum, .in = gather_rows(rows, indices), .out = out});
  return out;
}

Tensor take_elements(const Tensor& values, const Tensor& indices) {
  return take_rows(values.reshape({values.numel(), 1}), indices.reshape({indices.numel()}));
}

}  // namespace

Routing::Routing(const Tensor& scores, int k) : offsets_(scores.size(1) + 1) {
  if (scores.numel() > std::numeric_limits<std::int32_t>::max())
    fail<UsageError>("routing: {} has 2^31 scores or more; use smaller micro-batches", describe(scores));
  const std::vector<std::int32_t> experts = top_experts(scores, k);
  for (const std::int32_t expert : experts) ++offsets_.at(expert + 1);
  std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());

  std::vector<std::int32_t> next = offsets_;
  std::vector<std::int32_t> slot_of_choice(experts.size());
  std::vector<std::int32_t> score_of_choice(experts.size());
  std::vector<std::int32_t> choice_of_slot(experts.size());
  std::vector<std::int32_t> token_of_slot(experts.size());
  for (std::int32_t choice = 0; choice < std::ssize(experts); ++choice) {
    const std::int32_t slot = next[experts[choice]]++;
    slot_of_choice[choice] = slot;
    score_of_choice[choice] = static_cast<std::int32_t>(choice / k * scores.size(1)) + experts[choice];
    choice_of_slot[slot] = choice;
    token_of_slot[slot] = choice / k;
  }
  const Device& device = scores.device();
  slot_of_choice_ = Tensor::from_host(device, {scores.size(0), k}, slot_of_choice);
  score_of_choice_ = Tensor::from_host(device, {scores.size(0), k}, score_of_choice);
  choice_of_slot_ = Tensor::from_host(device, {std::ssize(experts)}, choice_of_slot);
  token_of_slot_ = Tensor::from_host(device, {std::ssize(experts)}, token_of_slot);
}

Tensor Routing::counts() const {
  std::vector<float> counts(offsets_.size() - 1);
  for (std::size_t i = 0; i < counts.size(); ++i) counts[i] = static_cast<float>(offsets_[i + 1] - offsets_[i]);
  return Tensor::from_host(token_of_slot_.device(), {std::ssize(counts)}, counts);
}

Tensor Routing::chosen(const Tensor& values) const {
  return take_elements(values, score_of_choice_).reshape(score_of_choice_.shape());
}

Tensor Routing::by_slot(const Tensor& values) const { return take_elements(values, choice_of_slot_); }

Tensor Routing::dispatch(const Tensor& x) const {
  Tensor out = gather_rows(x, token_of_slot_);
  if (Tape* tape = recording_tape(x)) {
    tape->record(out, [slots = slot_of_choice_, to_x = Edge(x)](const Tensor& g) { to_x.add(sum_of_rows(g, slots)); });
  }
  return out;
}

Tensor Routing::combine(const Tensor& x) const {
  Tensor out = sum_of_rows(x, slot_of_choice_);
  if (Tape* tape = recording_tape(x)) {
    tape->record(out, [tokens = token_of_slot_, to_x = Edge(x)](const Tensor& g) { to_x.add(gather_rows(g, tokens)); });
  }
  return out;
}

}  // namespace fp8train
