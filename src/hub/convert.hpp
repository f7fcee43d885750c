// Exports that need no Engine. Weights stream from file to file.
#pragma once

#include <string>

#include "hub/export.hpp"
#include "hub/hub.hpp"
#include "models/tensor_source.hpp"

namespace fp8train {

/// Writes a model anew, or an adapter merged into its base's values. Returns the dtype of the linear layers.
DType convert_model(const ModelFiles& files, const ExportOptions& options);

struct CheckpointContents {
  std::string name;         ///< For messages.
  Attachments attachments;  ///< Among them those of export_attachments().
  TensorSources weights;    ///< The trained ones, by parameter name.
};

/// The same for a checkpoint. That of a LoRA run needs its base, which `hub` may have to fetch.
DType convert_checkpoint(const CheckpointContents& checkpoint, const HubOptions& hub, const ExportOptions& options);

}  // namespace fp8train
