// What each family is in llama.cpp. A new one is a function and a row in architectures.cpp, and a case in
// tests/reference/compare_gguf.py.
#pragma once

#include "hub/gguf/description.hpp"

namespace fp8train::gguf {

/// All but the tokenizer. Throws InputError for a family or a setting that llama.cpp lacks.
ModelDescription describe_model(const CausalLm& model, const Warn& warn);

}  // namespace fp8train::gguf
