// The settings of an Engine. A field that has the name of a key in docs/config.md means the same. docs/fp8.md explains
// the levels and recipes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fp8train/dtype.hpp"

namespace fp8train {

/// What linear layers multiply in. All but FP8 keep FP32 state, as OptLevel::O0 does.
enum class Precision : std::uint8_t { FP8, BF16, FP16, FP32 };

/// How matrices' state is stored under Precision::FP8. Vectors stay FP32.
enum class OptLevel : std::uint8_t {
  O0,  ///< All FP32: 16 bytes per parameter.
  O1,  ///< FP16 master weights and E4M3 gradients: 11 bytes.
  O2,  ///< Also an E4M3 first and an FP16 second moment: 6 bytes.
  O3,  ///< As O2, and keeps the working weights between uses: 7 bytes.
  O4,  ///< As O2, with an 8-bit second moment: 5 bytes. A head also holds fewer logits at once.
};

/// Where the scales of FP8 activations and gradients come from.
enum class Recipe : std::uint8_t {
  Current,    ///< One per tensor, from its largest magnitude (amax).
  Delayed,    ///< One per tensor, from the amaxes of earlier steps.
  Blockwise,  ///< One per 128 elements, and per 128×128 for weights; E4M3 throughout.
  Mxfp8,      ///< One per 32 elements along each matmul's sum, for weights too; E4M3 throughout.
};

/// Hybrid casts gradients to E5M2 and all else to E4M3.
enum class Fp8Format : std::uint8_t { Hybrid, E4M3 };
/// Whether Recipe::Delayed takes the largest amax of its history, or the last.
enum class AmaxAlgorithm : std::uint8_t { Max, MostRecent };
/// Auto follows the level, but sums in BF16 rather than E4M3 if a step has more than 8 micro-batches, or more than
/// EngineOptions::gradient_accumulation_steps.
enum class GradientStorage : std::uint8_t { Auto, E4M3, BF16, FP32 };

/// What applies under Precision::FP8.
struct Fp8Options {
  Recipe recipe = Recipe::Current;
  Fp8Format format = Fp8Format::Hybrid;
  int amax_history_len = 1024;                           ///< Steps that Recipe::Delayed remembers.
  AmaxAlgorithm amax_compute_algo = AmaxAlgorithm::Max;  ///< How it reads that history.
  int margin = 0;                                        ///< Its headroom, as a power of two.
  DType compute_dtype = DType::BF16;                     ///< Between FP8 matmuls: BF16, F16 or F32.
  GradientStorage grad_dtype = GradientStorage::Auto;
  /// Linear layers that compute in `compute_dtype`. A pattern matches a run of complete dot-separated parts of a
  /// layer's name, and `*` stands for any text: "lm_head", "h.0", "attn.c_*".
  std::vector<std::string> exclude = {"lm_head"};
};

/// Auto is Dynamic when computing in FP16, and otherwise Off. A non-finite step is skipped in every mode.
enum class LossScaleMode : std::uint8_t { Auto, Dynamic, Static, Off };

/// For an Engine, or a LossScaler alone.
struct LossScalerOptions {
  LossScaleMode mode = LossScaleMode::Auto;
  double initial_scale = 65536;  ///< The first scale, or the static one.
  int growth_interval = 1000;    ///< Clean steps in a row that double the scale.
  int hysteresis = 1;            ///< Overflows that halve it.
  double min_scale = 1;          ///< It never falls below this.
};

/// The shape of the learning rate's curve.
enum class ScheduleType : std::uint8_t {
  // As in Hugging Face's transformers.
  Constant,
  ConstantWithWarmup,
  Linear,
  Cosine,
  /// Multiplies the rate by `gamma` after each epoch.
  Step,
  // As DeepSpeed's WarmupLR, WarmupDecayLR and WarmupCosineLR.
  Warmup,
  WarmupDecay,
  WarmupCosine,
};

/// How the rate of DeepSpeed's schedules rises.
enum class WarmupType : std::uint8_t { Log, Linear };

/// How the learning rate changes. Skipped steps do not advance it.
struct ScheduleOptions {
  ScheduleType type = ScheduleType::Constant;
  std::int64_t warmup_steps = 0;             ///< How long the rate rises, for all types but Constant.
  std::int64_t total_steps = 0;              ///< Where a falling rate reaches its end.
  std::int64_t steps_per_epoch = 0;          ///< For Step.
  double gamma = 1;                          ///< For Step.
  WarmupType warmup_type = WarmupType::Log;  ///< For DeepSpeed's schedules. The others rise linearly from zero.
  double warmup_min_ratio = 0;  ///< For those too: the share of the rate that they start at, and WarmupDecay ends at.
  double cos_min_ratio = 1e-4;  ///< The share that WarmupCosine ends at.
};

/// AdamW shrinks the weights directly; Adam adds the decay to the gradient.
enum class Optimizer : std::uint8_t { AdamW, Adam };

/// Trained parameters with a learning rate or a weight decay of their own.
struct ParameterGroup {
  /// A pattern as in Fp8Options::exclude, for the names of ModuleBase::parameters(): "head", "h.*.attn", "bias".
  std::string match;
  double learning_rate_factor = 1;     ///< Multiplies the scheduled rate.
  std::optional<double> weight_decay;  ///< In place of EngineOptions::weight_decay, and like it for matrices only.
};

/// How an Engine trains. With several ranks, all must give the same.
struct EngineOptions {
  Precision precision = Precision::FP8;
  OptLevel opt_level = OptLevel::O3;
  /// What ranks divide among them: nothing (0), master weights and moments (1), gradients too (2), or everything (3).
  /// Stages 1 and 2 keep the working weights at every level, and stage 3 at none.
  int zero_stage = 0;
  bool offload_optimizer = false;             ///< On a GPU, keeps master weights and moments in pinned host memory.
  std::int64_t reduce_bucket_size = 1 << 25;  ///< The most gradient elements in one collective. Never changes a result.
  double learning_rate = 2e-5;                ///< The peak of the schedule.
  ScheduleOptions schedule;
  Optimizer optimizer = Optimizer::AdamW;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  double weight_decay = 0;              ///< For matrices only.
  double max_grad_norm = 1;             ///< 0 turns clipping off.
  int gradient_accumulation_steps = 1;  ///< Calls of backward() to expect per step; see GradientStorage::Auto.
  bool gradient_checkpointing = false;  ///< Recomputes each element of a ModuleList instead of keeping its activations.
  Fp8Options fp8;
  LossScalerOptions loss_scaler;
  std::uint64_t seed = 42;  ///< Of initial weights, dropout and stochastic rounding.
  /// A parameter belongs to the first group that matches it, if any does. A group that gets none is an InputError.
  std::vector<ParameterGroup> groups;
  bool offload_param = false;  ///< As `offload_optimizer`, for working weights and gradients.
  /// The same for the inputs of the blocks that are recomputed. It implies `gradient_checkpointing`.
  bool activation_offloading = false;
};

}  // namespace fp8train
