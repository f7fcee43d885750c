#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fp8train/module.hpp"
#include "fp8train/options.hpp"
#include "fp8train/runtime.hpp"

namespace fp8train {

/// For Engine::backward().
struct BackwardOptions {
  /// The targets in all of this step's micro-batches on all ranks, if known; the same in each call of a step. It keeps
  /// gradients at their true size while they are in 16 or 8 bits. The step takes the mean over the real count either
  /// way. It applies to each term of the loss that has no count from Loss::with_step_targets().
  std::optional<std::int64_t> step_targets;
};

/// For the library's own use: what FP8 casts lost of activations and gradients, as shares of their elements.
struct CastLosses {
  double saturation = 0;  ///< Clamped.
  double underflow = 0;   ///< Became zero.
};

/// What a step did. The same on all ranks, but for `sent_bytes` and `warnings`.
struct StepReport {
  std::int64_t step = 0;        ///< Counts from 1, skipped steps included.
  double loss = 0;              ///< The mean over the step's targets, or the sum of `loss_terms`.
  std::int64_t targets = 0;     ///< How many those were, in the loss's first term.
  double grad_norm = 0;         ///< Before clipping. Not finite in a skipped step.
  double learning_rate = 0;     ///< As used, before any group's factor.
  double loss_scale = 1;        ///< As used.
  bool skipped = false;         ///< Nothing was updated, for the reason in `skip_reason`.
  std::string skip_reason;      ///< Names the first tensor that was not finite.
  double fp8_saturation = 0;    ///< The share of activations and gradients cast to FP8 that were clamped.
  double fp8_underflow = 0;     ///< The share that became zero.
  std::int64_t sent_bytes = 0;  ///< Gradients and weights that this rank sent in training, once for each destination.
  /// What this rank's device has begun to do otherwise than it was asked, such as a matmul in BF16. Each comes once.
  std::vector<std::string> warnings;
  std::vector<CastLosses> layer_losses;  ///< For the library's own use: for each FP8 layer, of its worse tensor.
  std::vector<double> loss_terms;        ///< Each term's weight times its mean, in the order in which they were added.
};

/// What an Engine has made of its model.
struct ModelSummary {
  std::int64_t parameters = 0;          ///< Elements; tied ones count once.
  std::int64_t state_bytes = 0;         ///< Weights, gradients, moments and scales that this rank keeps between steps.
  std::vector<std::string> fp8_layers;  ///< The linear layers that multiply in FP8. A block's experts count as one.
  std::vector<std::string> other_layers;  ///< Those that do not.
};

/// Small files that are saved in a checkpoint, such as a trainer's place in its data: names and contents.
using Attachments = std::map<std::string, std::string>;

/// Whether there is a checkpoint of this name, be it damaged or of a newer format. Ask this, and not whether the folder
/// exists: on a network file system, a save that was killed can leave the checkpoint under a hidden name.
bool is_checkpoint(const std::filesystem::path& folder);

/// Owns a model's weights and optimizer state, and trains it:
///
///     Engine engine(runtime, net, {.opt_level = OptLevel::O2, .learning_rate = 3e-4});
///     engine.backward(cross_entropy(net(x), y));
///     const StepReport report = engine.step();
///
/// The model must outlive the Engine, and belongs to one Engine at a time. Use an Engine from one thread at a time.
/// With several ranks, each builds the same model and Engine and feeds it its own data. Every member but steps(),
/// loss_scale() and summary() is then collective: a rank that has run out of data passes an empty batch.
class Engine {
 public:
  /// Materialises the parameters from their initialisers. Throws InputError for a bad option or a non-finite weight.
  Engine(const Runtime& runtime, ModuleBase& model, const EngineOptions& options = {});
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Adds the gradient of one micro-batch. `loss` must come from the calls of the model since the last backward().
  void backward(const Loss& loss, const BackwardOptions& options = {});

  /// Checks, clips and applies the accumulated gradient, and adjusts the loss scale. A step with a non-finite value
  /// is skipped. Throws DivergenceError after 20 of those in a row, not counting ones that lowered the loss scale.
  StepReport step();

  /// Drops the gradients and the recorded calls since the last step, as after a failed micro-batch.
  void zero_grad();

  /// Replaces EngineOptions::learning_rate from the next step() on; all ranks must give the same. The schedule and the
  /// groups' factors still multiply it, so under the default constant schedule it is the rate itself. Like the other
  /// options it is no part of a checkpoint: load() leaves it as it is. Throws InputError unless it is finite and at
  /// least 0.
  void set_learning_rate(double rate);

  /// While one lives, calls of the model keep nothing for a backward pass, apply no dropout and leave training alone.
  /// Ranks may call the model unequally often in it, because its end waits for all. Make other collective calls after
  /// it: backward(), step(), zero_grad() and load() throw UsageError.
  class Evaluation {
   public:
    explicit Evaluation(Engine& engine);
    ~Evaluation() noexcept(false);
    Evaluation(const Evaluation&) = delete;
    Evaluation& operator=(const Evaluation&) = delete;

   private:
    Engine& engine_;
    bool was_training_;
    int exceptions_;
  };

  /// Copies a parameter's current values, from row-major index `first` on, to the host.
  void read(const Parameter& parameter, std::span<float> values, std::int64_t first = 0) const;

  /// Writes a checkpoint between steps: a folder that appears complete or not at all, and replaces one of that name.
  /// All ranks must see the same file system. Rank 0's attachments are kept.
  void save(const std::filesystem::path& folder, const Attachments& attachments = {}) const;
  /// Continues from a checkpoint of any number of ranks, stage and device, and returns its attachments. Throws
  /// InputError, and changes nothing, if it is damaged, unreadable or of another model or level.
  Attachments load(const std::filesystem::path& folder);

  /// The steps so far, skipped and loaded ones included.
  std::int64_t steps() const;
  /// The scale that the next step will use.
  double loss_scale() const;
  /// The model's size, and where it uses FP8.
  ModelSummary summary() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fp8train
