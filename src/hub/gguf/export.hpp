// A model as one file for llama.cpp, with its tokenizer, chat template and stop tokens.
#pragma once

#include "hub/export_writer.hpp"

namespace fp8train::gguf {

/// `files` are those that the model's folder would have. Replaces the target, but only with a complete file. Throws
/// InputError for a model or a tokenizer that llama.cpp would run differently.
void write_model(const CausalLm& model, const ValueReader& weights, const SmallFiles& files, const GgufTarget& target,
                 const ExportOptions& options);

}  // namespace fp8train::gguf
