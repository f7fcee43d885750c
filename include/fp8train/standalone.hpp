// FP8 pieces for a trainer that has its own tensors, graph and loop. Tensor::borrow() lends them its memory.
// "Plain" means F32, BF16 or F16, without scales.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "fp8train/engine.hpp"
#include "fp8train/loss_scaler.hpp"

namespace fp8train {

/// A plain tensor in E4M3 or E5M2, rounded to nearest, with scales from its own largest magnitudes.
/// Scaling::Tile is for E4M3 matrices.
Tensor quantize(const Tensor& x, DType dtype = DType::E4M3, Scaling scaling = Scaling::PerTensor);

/// Plain tensors of a linear layer, or their gradients. The bias is optional, and F32.
struct LinearTensors {
  Tensor input;   ///< [..., in_features]
  Tensor weight;  ///< [out_features, in_features]
  Tensor bias;    ///< [out_features]
};

/// One use of a linear layer whose three matmuls are FP8. It keeps copies of the input and the weight, so the
/// originals may change.
class Fp8Product {
 public:
  /// Writes input·weightᵀ + bias to `output`, which has the input's dtype. Of the options it reads `format` and
  /// `recipe`, which cannot be Recipe::Delayed: that needs an Engine's steps.
  Fp8Product(const LinearTensors& operands, const Tensor& output, const Fp8Options& options = {});

  /// Of those `gradients` that are defined, writes the input's, and adds to the weight's and the bias's, which are F32.
  void backward(const Tensor& output_gradient, const LinearTensors& gradients) const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// A weight of the caller's and its gradient: plain tensors of one shape. All matrices must have one dtype.
struct TrainedTensor {
  std::string name;  ///< Unique. Checkpoints and messages use it.
  Tensor values;
  Tensor gradient;
};

/// An Engine's optimizer alone: low-bit state, clipping, the schedule and the loss scaler, over several ranks too.
/// Every member but loss_scale() is collective.
class AdamW {
 public:
  /// Takes the master weights from the values, which must be the same on all ranks. `zero_stage` divides state as for
  /// an Engine; the values are the working weights, so stage 3 is stage 2. `groups` match the tensors' names. The
  /// options that concern a model's passes have no effect.
  AdamW(const Runtime& runtime, std::vector<TrainedTensor> tensors, const EngineOptions& options = {});
  ~AdamW();
  AdamW(const AdamW&) = delete;
  AdamW& operator=(const AdamW&) = delete;

  /// What to multiply the next loss by, before its gradients are computed.
  double loss_scale() const;

  /// Applies the mean of the ranks' gradients, which it leaves as they are, and writes the new values. The report has
  /// no loss.
  StepReport step();

  /// As Engine::set_learning_rate().
  void set_learning_rate(double rate);

  /// As Engine::save().
  void save(const std::filesystem::path& folder, const Attachments& attachments = {}) const;
  /// As Engine::load(). It writes the values too.
  Attachments load(const std::filesystem::path& folder);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fp8train
