// Making a saved tokenizer give the ids that the run had, in transformers as well as here.
#pragma once

#include "hub/companion_files.hpp"

namespace fp8train {

/// Rewrites tokenizer_config.json where the files would otherwise be read as another tokenizer:
///
/// - transformers' LlamaTokenizer ignores how a byte-level tokenizer.json splits text, and loses every space.
/// - The class and the special tokens can come from config.json. An adapter's folder must not have one, since
///   transformers would then look for the base's weights there.
///
/// Files that are no tokenizer stay as they are: rows of ids do without one.
void pin_tokenizer(SmallFiles& files, const ModelConfig& model, bool is_adapter);

}  // namespace fp8train
