// What copying from a web page or a chat does to a config, and a parser's message does not name.
#pragma once

#include <string>

#include "config/faults.hpp"

namespace fp8train::job {

/// Returns `text` as it is if it reads as a mapping. Otherwise adds a fault for each line that is a Markdown fence, is
/// indented by a tab, or has a non-breaking space for a plain one, and mends those, so that its keys can still be
/// judged.
std::string mend_pasted_text(const std::string& text, const std::string& file, Faults& faults);

}  // namespace fp8train::job
