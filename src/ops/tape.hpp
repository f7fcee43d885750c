// Reverse-mode differentiation. Each operation pushes its backward onto a stack, and the backward pass pops them, which
// frees what each one saved. A tensor that awaits a gradient points to the slot where that gradient collects.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "fp8train/tensor.hpp"

namespace fp8train {

class Tape;

struct TapeSlot;

/// The way of a gradient to one tensor, without the tensor's values.
class Edge {
 public:
  /// Empty if `tensor` is undefined or awaits no gradient. Throws UsageError if its pass is over.
  explicit Edge(const Tensor& tensor);

  explicit operator bool() const { return slot_ != nullptr; }

  /// Contributes to the gradient. Does nothing on an empty edge, or with an undefined `gradient`.
  void add(const Tensor& gradient) const;
  /// Removes the sum of the contributions; undefined if there were none.
  Tensor take() const;

 private:
  std::shared_ptr<TapeSlot> slot_;
  Shape shape_;
};

class Tape : public std::enable_shared_from_this<Tape> {
 public:
  enum class Mode : std::uint8_t {
    Record,     ///< An ordinary training pass.
    Forget,     ///< A training pass that keeps nothing, because it will be recomputed.
    Recompute,  ///< Its repetition, which keeps what backward needs and has no other effect.
    Evaluate,
  };

  Mode mode = Mode::Record;

  bool training() const { return mode != Mode::Evaluate; }
  bool recording() const { return mode == Mode::Record || mode == Mode::Recompute; }
  /// Counts the calls of clear().
  std::int64_t pass() const { return pass_; }

  /// Makes a new tensor await a gradient.
  Edge watch(const Tensor& output);
  void record(std::function<void()> backward);
  /// Watches `output`. `backward` gets its gradient, and is passed over if none arrives.
  void record(const Tensor& output, std::function<void(const Tensor& gradient)> backward);

  /// Runs what was recorded, newest first, and ends the pass. A backward may record more, which then runs next.
  void run_backward();
  void clear();

 private:
  std::vector<std::function<void()>> stack_;
  std::int64_t pass_ = 0;
};

/// The tape that an operation on `input` must record on; null if there is none.
Tape* recording_tape(const Tensor& input);
/// The same for one more input of an operation that has `found` so far. Throws UsageError if that makes two tapes.
Tape* recording_tape(const Tensor& input, Tape* found);

}  // namespace fp8train
