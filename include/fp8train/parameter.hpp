#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "fp8train/tensor.hpp"

namespace fp8train {

namespace detail {
struct ParameterImpl;
}

/// A request for some of a parameter's initial values.
struct InitialValues {
  std::uint64_t seed;       ///< Differs with the Engine's seed and the parameter's name.
  std::int64_t first;       ///< The row-major index of values[0] in the parameter.
  std::span<float> values;  ///< To be filled.
  int threads = 1;          ///< That may share the work.
};

/// Supplies initial values piece by piece, so that no rank needs a whole model. An element's value must not depend on
/// the piece that it comes in.
using Initializer = std::function<void(const InitialValues&)>;

namespace init {
/// The same value for every element.
Initializer constant(float value);
/// Normally distributed around zero.
Initializer normal(float deviation);
/// Uniformly distributed between -bound and bound.
Initializer uniform(float bound);
}  // namespace init

/// A trainable tensor. It holds only a shape and an initialiser: the values live in the Engine that its model is
/// given to. Copies are the same parameter, which is how two layers are tied.
class Parameter {
 public:
  /// No parameter, as for an absent bias. It is not defined(), and the members that need one throw UsageError.
  Parameter() = default;
  /// With two dimensions or more it is a matrix, whose state follows OptLevel. A vector stays FP32.
  Parameter(Shape shape, Initializer initializer);

  bool defined() const { return impl_ != nullptr; }
  const Shape& shape() const;
  std::int64_t numel() const;

  /// Replaces the initialiser, for example with one that reads a file. Only before an Engine takes the model.
  void set_initializer(Initializer initializer) const;
  /// Leaves the parameter out of training, so that only its working copy is kept. Only before an Engine takes the
  /// model.
  void freeze() const;

  /// Whether one is a copy of the other.
  bool operator==(const Parameter& other) const = default;

  /// For the library's own use.
  detail::ParameterImpl& impl() const;

 private:
  std::shared_ptr<detail::ParameterImpl> impl_;
};

/// An item of ModuleBase::parameters().
struct NamedParameter {
  std::string name;  ///< The path from the model, such as "h.0.mlp.c_fc.weight".
  Parameter parameter;
};

}  // namespace fp8train
