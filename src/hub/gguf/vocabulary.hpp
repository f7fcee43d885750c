// The `tokenizer.*` keys, with which llama.cpp makes the same prompts as fp8train, and stops at the same tokens.
#pragma once

#include <filesystem>

#include "hub/gguf/description.hpp"

namespace fp8train::gguf {

/// `folder` has the model's small files. Throws InputError for a tokenizer that llama.cpp has no match for.
Metadata describe_vocabulary(const ModelConfig& config, const std::filesystem::path& folder, const Warn& warn);

}  // namespace fp8train::gguf
