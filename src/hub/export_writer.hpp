// The one exporter, whether the values lie in an Engine, in a model's files or in a checkpoint.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "hub/companion_files.hpp"
#include "hub/export.hpp"
#include "hub/weight_rounding.hpp"

namespace fp8train {

class ValueReader {
 public:
  virtual ~ValueReader() = default;

  /// The values from row-major index `first` on.
  virtual void read(const Parameter& parameter, std::int64_t first, std::span<float> values) const = 0;
  /// Runs `work` in the one process that writes. If it throws, all that take part in read() do.
  virtual void on_writer(const std::function<void()>& work) const = 0;
  /// Throws the error that says what to do about it.
  virtual void fail_not_finite(const std::string& tensor) const = 0;
};

struct OutputTensor {
  Parameter parameter;
  ReadValues read_kept;  ///< For a KeptTensor, which has no parameter.
  StoredPart part;
  DType dtype = DType::F32;  ///< E4M3 stands for the block format, which adds a tensor of scales.

  std::int64_t bytes() const;
  WeightRounding rounding() const { return {part.names.front(), dtype}; }
  /// The row-major index of its first element in the file's tensor.
  std::int64_t first_in_file() const;
  bool starts_tensor() const { return !part.stack || part.stack->index == 0; }
};

struct ExportPlan {
  std::vector<OutputTensor> tensors;
  SmallFiles files;
  bool is_adapter = false;
};

/// The tensors and config.json. Throws InputError if the model cannot have the block format that it is asked for.
ExportPlan plan_model_export(const CausalLm& model, const ExportOptions& options);
/// The tensors and adapter_config.json.
ExportPlan plan_adapter_export(const CausalLm& model, const ExportSource& base, const ExportOptions& options);

/// Streams the tensors in pieces of a few megabytes. Only the writer needs `plan.files`.
void write_export(const ExportPlan& plan, const ValueReader& source, const ExportOptions& options);

}  // namespace fp8train
