// What a run trains, in three parts: data, a model, and the objective that makes a loss of the two. Every rank has all
// three. The members that are not const are collective.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "config/config.hpp"
#include "data/dataset.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/sampler.hpp"
#include "trainer/observer.hpp"

namespace fp8train::trainer {

// ---- Data

enum class Split : std::uint8_t { Train, Validation };

struct DataInfo {
  std::int64_t training_rows = 0;  ///< What a Sampler chooses from. A packed row holds several examples.
  std::int64_t validation_rows = 0;
  std::string fingerprint;  ///< Changes whenever the training rows or their order do.
  std::string validation_fingerprint;
  std::string commit;       ///< Of a data set on the hub, or else empty.
  std::string description;  ///< Such as "10 examples, 65 tokens".
  ExampleCounts training;
  std::optional<ExampleCounts> validation;
  std::optional<double> packing_efficiency;  ///< The share of the packed rows that tokens fill.
};

struct BatchSize {
  std::int64_t tokens = 0;   ///< Supervised or not.
  std::int64_t targets = 0;  ///< What the loss is a mean over.
};

class Data {
 public:
  virtual ~Data() = default;

  const DataInfo& info() const { return info_; }
  virtual BatchSize measure(Split split, const Selection& rows) const = 0;

 protected:
  DataInfo info_;
};

// ---- Model

struct ModelInfo {
  std::string description;                        ///< Such as "gpt2 from scratch".
  std::string config_keys = "{}";                 ///< Those of its config.json that may not change when a run resumes.
  std::string commit;                             ///< Of a model on the hub, or else empty.
  std::optional<std::int64_t> max_length;         ///< The config's, or the model's default for it.
  std::optional<DType> save_dtype;                ///< The same. The default may be known only after load().
  Precision serving_precision = Precision::FP32;  ///< What the saved model is evaluated in.
  // Set by load(), for training:
  std::int64_t saved_bytes = 0;  ///< About what save() writes.
  Attachments attachments;       ///< On rank 0: the files that turn a checkpoint into a model.
};

enum class Weights : std::uint8_t { Trained, Frozen };

/// It reads the weights only in load(), so that a mistake in the data costs no download of them.
class Model {
 public:
  virtual ~Model() = default;

  const ModelInfo& info() const { return info_; }
  /// Before load(), if the run resumes: gives it that checkpoint's attachments.
  virtual void expect_checkpoint(const Attachments& /*saved*/, const std::string& /*name*/) {}
  /// For a memory plan, and not collective: the model that `config` asks for, on a runtime without values. It reads no
  /// weights. The Objective scores it as it does a loaded one, until the next load.
  virtual Engine& load_shapes(const Runtime& planned, const RunConfig& config, const EngineOptions& options,
                              Weights weights) = 0;
  /// Call it before the members below and before the Objective's. The Engine lives until the next load.
  virtual Engine& load(const EngineOptions& options) = 0;
  /// Another one after each load.
  virtual ModuleBase& network() = 0;
  virtual void save(const std::filesystem::path& folder) = 0;
  /// Replaces the weights by those that were saved in output_dir, frozen.
  virtual Engine& load_saved(const EngineOptions& options) = 0;
  /// Reports the answers to sample_prompts, if the model generates text. Called before training and after it.
  virtual void answer_sample_prompts() {}
  /// After load_shapes(): takes the memory that the longest of those answers would.
  virtual void simulate_sample_prompts() {}

 protected:
  ModelInfo info_;
};

// ---- Objective

struct Score {
  Loss loss;
  /// May be empty. Gives sums over the loss's targets, with the same names on every rank, even for no rows. It is a
  /// function so that a step need not wait for the device, and a plan can do without values.
  std::function<Metrics()> metrics;
};

/// What a run is about to do.
struct Preparation {
  Engine& engine;
  Sampler& sampler;
  std::int64_t total_steps;
  const Attachments& saved;  ///< Of the checkpoint that it resumes from, if any.
};

class Objective {
 public:
  virtual ~Objective() = default;

  /// Called while the model has its initial weights, even if the run then resumes: the place to compute what the loss
  /// needs of a reference model. Checkpoints keep what it returns. A plan does not call it.
  virtual Attachments prepare(const Preparation& /*run*/) { return {}; }
  /// Called once the model is saved, if that is to be evaluated in another precision than it was trained in. False if
  /// the objective cannot score it so. Otherwise it may have replaced the model's weights.
  virtual bool prepare_for_saved_model(const EngineOptions& /*options*/) { return true; }
  /// `rows` may be none. In training they are a part of `step`, which is empty otherwise.
  virtual Score score(Split split, const Selection& rows, const Selection& step) = 0;
};

// ---- The three together

struct Task {
  std::unique_ptr<Data> data;
  std::unique_ptr<Model> model;
  std::unique_ptr<Objective> objective;
};

struct TaskOptions {
  bool training = true;  ///< If not, there is no training data, and the weights are the files', frozen.
  /// For a dry run without data: it has this many rows, each of max_length, and none to evaluate on.
  std::optional<std::int64_t> assumed_rows;
  std::optional<std::string> date;  ///< What a chat template takes for today, as YYYY-MM-DD.
  std::string commit;               ///< Unless it is empty, it takes the place of model_revision.
  std::string data_commit;          ///< The same for dataset_revision.
};

/// What the parts are made from. What it refers to must outlive them.
struct TaskContext {
  const RunConfig& config;
  const Runtime& runtime;
  Observer& observer;
  TaskOptions options;
};

/// Collective: the config's task, with its data read.
Task open_task(const TaskContext& context);

// Each task's own file defines one of these. They are not collective.
#define FP8TRAIN_DECLARE_TASK(open, ...) Task open(const TaskContext& context);
FP8TRAIN_TASKS(FP8TRAIN_DECLARE_TASK)  // NOLINT(readability-redundant-declaration): tasks may share a function.

}  // namespace fp8train::trainer
