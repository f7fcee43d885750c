#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "fp8train/ops.hpp"
#include "fp8train/parameter.hpp"

namespace fp8train {

namespace detail {
struct ModuleImpl;

/// The tensors of what a recomputed block takes or returns.
inline std::vector<Tensor*> tensors_of(Tensor& result) { return {&result}; }
inline std::vector<Tensor*> tensors_of(Residual& result) { return {&result.stream, &result.branch}; }
template <class Result>
auto tensors_of(Result& result) -> decltype(result.tensors()) {
  return result.tensors();
}

template <class Value>
concept ListsTensors = requires(Value& value) {
  { detail::tensors_of(value) } -> std::same_as<std::vector<Tensor*>>;
};

template <class Argument>
void list_tensors(Argument& argument, std::vector<Tensor*>& all) {
  if constexpr (ListsTensors<Argument>) {
    for (Tensor* tensor : detail::tensors_of(argument)) all.push_back(tensor);
  }
}
}  // namespace detail

/// A named tree of layers and parameters. Derive from Module<Self>, which adds the call operator.
class ModuleBase {
 public:
  virtual ~ModuleBase();
  ModuleBase(const ModuleBase&) = delete;
  ModuleBase& operator=(const ModuleBase&) = delete;

  /// Every parameter in the tree. A tied one comes once, under the name that was registered first.
  std::vector<NamedParameter> parameters() const;

  /// For the library's own use.
  detail::ModuleImpl& impl() const { return *impl_; }

 protected:
  ModuleBase();

  /// Names a member. Call it in the constructor, for every module that forward() calls.
  void register_module(std::string name, ModuleBase& child);
  /// The same for a parameter that this module's own forward() uses.
  void register_parameter(std::string name, const Parameter& parameter);

  /// For the library's own use. A layer hides this to spare the backward pass a fetch of weights that it will not read.
  static bool backward_reads_weights(const auto&... /*args*/) { return true; }
  static bool awaits_gradient(const Tensor& x);

  /// For the library's own use. Fetches this module's weights, and holds them until its destruction, and again at the
  /// same place in the backward pass.
  class Call {
   public:
    explicit Call(const ModuleBase& module, bool backward_reads = true);
    ~Call();
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    /// Whether gradient checkpointing applies to this call.
    bool recomputes() const;
    /// Runs `forward(args...)` without keeping its activations, and again when the backward pass needs them.
    template <class Forward, class... Args>
    auto checkpoint(const Forward& forward, const Args&... args) const {
      const auto saved = std::make_shared<std::tuple<Args...>>(args...);
      std::vector<Tensor*> inputs;
      std::apply([&](Args&... arguments) { (detail::list_tensors(arguments, inputs), ...); }, *saved);
      const std::function<void()> restore = offload(inputs);  // First, so that the copies hide behind the block.
      decltype(forward(args...)) result;
      run_without_saving([&] { result = forward(args...); });
      recompute_for(detail::tensors_of(result), [forward, saved, restore] {
        if (restore) restore();
        auto again = std::apply(forward, *saved);
        std::vector<Tensor> tensors;
        for (const Tensor* tensor : detail::tensors_of(again)) tensors.push_back(*tensor);
        return tensors;
      });
      return result;
    }
    /// Throws UsageError if gradient checkpointing applies to this call.
    void refuse_recomputation() const;

   private:
    /// Takes the elements out of `inputs` if activations are offloaded. The result, if any, brings them back.
    std::function<void()> offload(const std::vector<Tensor*>& inputs) const;
    void run_without_saving(const std::function<void()>& forward) const;
    void recompute_for(const std::vector<Tensor*>& outputs, std::function<std::vector<Tensor>()> forward) const;

    detail::ModuleImpl& module_;
    bool backward_reads_;
  };

 private:
  std::unique_ptr<detail::ModuleImpl> impl_;
};

/// A module with a public `forward()` of any signature. Call the module, not forward() itself:
///
///     struct Net : Module<Net> {
///       Linear hidden{784, 128}, out{128, 10};
///       Net() { register_module("hidden", hidden); register_module("out", out); }
///       Tensor forward(const Tensor& x) { return out(activate(hidden(x), Activation::Relu)); }
///     };
///
/// Gradient checkpointing copies the arguments, and needs a forward() that returns a Tensor, a Residual, or a struct
/// whose `std::vector<Tensor*> tensors()` lists its members. It throws UsageError for a block of any other kind.
/// Gradients then flow only through what forward() returns, and not through a tensor that it leaves in a member.
/// Activation offloading moves the arguments of those three kinds to the host, and leaves any other on the device.
template <class Self>
class Module : public ModuleBase {
 public:
  /// Runs forward() with the weights at hand. Throws UsageError unless an Engine holds the module.
  template <class... Args>
  auto operator()(const Args&... args) {
    Self& self = static_cast<Self&>(*this);
    using Result = decltype(self.forward(args...));
    const Call call(self, self.backward_reads_weights(args...));
    constexpr bool kHasTensors = requires(Result * result) { detail::tensors_of(*result); };
    if constexpr (kHasTensors && (std::is_copy_constructible_v<Args> && ...)) {
      if (call.recomputes())
        return call.checkpoint([&self](const Args&... given) { return self.forward(given...); }, args...);
    } else {
      call.refuse_recomputation();
    }
    return self.forward(args...);
  }
};

namespace detail {
class ModuleListBase : public ModuleBase {
 protected:
  ModuleListBase();
  /// Returns `index`, if there is such a block.
  std::size_t checked(std::size_t index) const;
};
}  // namespace detail

/// A model's repeated blocks, named "0", "1" and so on. Each is fetched, released and recomputed as one unit.
template <class Block>
class ModuleList : public detail::ModuleListBase {
 public:
  /// Constructs and registers one more block. Call it before an Engine takes the model.
  template <class... Args>
  Block& emplace_back(Args&&... args) {
    return push_back(std::make_unique<Block>(std::forward<Args>(args)...));
  }

  /// The same for a block that is made already, and may be of a class derived from Block.
  Block& push_back(std::unique_ptr<Block> block) {
    register_module(std::to_string(blocks_.size()), *block);
    return *blocks_.emplace_back(std::move(block));
  }

  std::size_t size() const { return blocks_.size(); }
  /// Throws UsageError for an index that is not below size().
  Block& operator[](std::size_t index) const { return *blocks_[checked(index)]; }

 private:
  std::vector<std::unique_ptr<Block>> blocks_;
};

}  // namespace fp8train
