#pragma once

#include <optional>
#include <string>

#include "apps/fp8train/console.hpp"
#include "config/config.hpp"
#include "data/dataset.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::cli {

struct PreviewOptions {
  std::int64_t rows = 5;  ///< 0 is all.
  bool json = false;
};

void run_preview(const RunConfig& config, const PreviewOptions& options, Console& console);

/// An example as lines of tokens, each line either context or trained on. Without a tokenizer the tokens are ids.
std::string preview_of(const Example& example, const std::optional<Tokenizer>& tokenizer);

}  // namespace fp8train::cli
