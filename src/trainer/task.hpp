// What the training loop needs to know of a model and its data.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include "config/config.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/sampler.hpp"
#include "trainer/inputs.hpp"
#include "trainer/observer.hpp"
#include "trainer/run_log.hpp"

namespace fp8train::trainer {

struct BatchSize {
  std::int64_t tokens = 0;   ///< Supervised or not.
  std::int64_t targets = 0;  ///< What the loss is a mean over.
};

struct Score {
  Loss loss;
  std::function<std::int64_t()> count_correct;  ///< Among the loss's targets. Empty if the task has no accuracy.
};

/// Every rank has one, with all of the data. It reads the weights only in load_model(), so that a mistake in the data
/// costs no download of them. The members that are not const are collective.
class Task {
 public:
  virtual ~Task() = default;

  // ---- The data

  /// The rows that a Sampler chooses from, or 0.
  virtual std::int64_t training_size() const = 0;
  virtual std::int64_t validation_size() const = 0;
  virtual BatchSize measure(Split split, const Selection& rows) const = 0;
  /// Changes whenever the training rows or their order do.
  virtual std::string fingerprint() const = 0;
  /// Such as "10 examples, 65 tokens".
  virtual std::string describe_data() const = 0;
  virtual DataCounts counts() const = 0;
  /// Fills in the defaults that the model gives, as far as they are known yet.
  virtual void resolve(RunConfig& config) const = 0;

  // ---- The model

  /// Such as "gpt2 from scratch".
  virtual std::string describe_model() const = 0;
  /// The model's defining_keys(), of which there are none if no file describes it.
  virtual std::string model_keys() const { return "{}"; }
  /// That of a model on the hub, or else empty.
  virtual std::string commit() const { return {}; }
  /// Call it before the members below. The Engine lives as long as the Task.
  virtual Engine& load_model(const EngineOptions& options) = 0;
  /// Of a part of a step's rows, which may be empty.
  virtual Loss training_loss(const Selection& selection, const Selection& step) = 0;
  virtual Score validate(const Selection& selection) = 0;

  /// The files that turn a checkpoint into a model. Rank 0's count.
  virtual const Attachments& attachments() const = 0;
  /// About what save_model() writes.
  virtual std::int64_t model_bytes() const = 0;
  virtual void save_model(const std::filesystem::path& folder) = 0;
  /// Goes on with the weights that were saved in output_dir, to evaluate them and no longer to train. The Engine that
  /// it returns takes the place of the earlier one.
  virtual Engine& load_saved_model(const EngineOptions& options) = 0;

  /// The model has the weights that it came with, even if the run then resumes. Nothing has been written yet.
  virtual void before_training() {}
  /// The model and the reports have been saved.
  virtual void after_training() {}
};

/// What the reports count as a token, in the plural.
inline std::string_view token_unit(const RunConfig& config) {
  return config.task == TaskKind::Mnist ? "images" : "tokens";
}

enum class Use : std::uint8_t {
  Training,
  /// Without training data, and with the files' weights, frozen.
  Evaluation,
};

struct TaskOptions {
  Use use = Use::Training;
  std::optional<std::string> date;  ///< What a chat template takes for today, as YYYY-MM-DD.
  std::string commit;               ///< Unless it is empty, it takes the place of model_revision.
  bool shapes_only = false;         ///< For a plan, which reads no weights and saves none.
};

/// Collective. Each node may have its own copy of a file, and ranks that differed would train on some examples twice.
void require_equal_data(const Runtime& runtime, std::string_view fingerprint, std::int64_t validation_size);

/// Collective: the same for a model's weights, of which the ranks would otherwise train a mixture.
void require_equal_weights(const Runtime& runtime, const CausalLm& model, std::string_view name);

/// Collective: the config's task, with its data read. The arguments must outlive the result.
std::unique_ptr<Task> open_task(const RunConfig& config, const TaskOptions& options, const Runtime& runtime,
                                Observer& observer);

// Predicting the next token: `task: sft` and `task: pretrain`.

/// Reads the model's config and the data. Not collective. The arguments must outlive the result.
std::unique_ptr<Task> make_language_task(const RunConfig& config, const TaskOptions& options, const Runtime& runtime,
                                         Observer& observer);

// Training a small convolutional network on the MNIST digits.

/// As open_task(), but on this rank alone.
std::unique_ptr<Task> make_mnist_task(const RunConfig& config, const TaskOptions& options, const Runtime& runtime,
                                      Observer& observer);

}  // namespace fp8train::trainer
