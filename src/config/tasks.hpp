// The values of the key `task`.
#pragma once

#include <array>
#include <string_view>

// A line for each task: the function in src/trainer that opens it, and the fields of its TaskKind.
#define FP8TRAIN_TASKS(TASK)                                         \
  TASK(open_next_token_task, .name = "sft", .can_pack = true)        \
  TASK(open_next_token_task, .name = "pretrain", .joins_rows = true) \
  TASK(open_dpo_task, .name = "dpo", .reads_pairs = true)            \
  TASK(open_mnist_task, .name = "mnist", .is_language_model = false, .data_key = "data_dir", .unit = "images")

namespace fp8train {

/// What must be known of a task before its data is read.
struct TaskKind {
  std::string_view name;
  /// It reads model_name_or_path and the keys for text. Any other task has a model of its own.
  bool is_language_model = true;
  bool can_pack = false;                     ///< It reads the key `packing`.
  bool joins_rows = false;                   ///< Into one text, which is cut into examples of max_length.
  bool reads_pairs = false;                  ///< Each row gives two examples: the chosen answer, then the rejected one.
  std::string_view data_key = "train_file";  ///< Names the training data.
  std::string_view unit = "tokens";          ///< What the reports count.

  bool operator==(const TaskKind&) const = default;
};

#define FP8TRAIN_TASK_KIND(open, ...) TaskKind{__VA_ARGS__},
inline constexpr std::array kTaskKinds = {FP8TRAIN_TASKS(FP8TRAIN_TASK_KIND)};

}  // namespace fp8train
