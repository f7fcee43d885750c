#include "text/pre_tokenizer.hpp"

#include <string>
#include <utility>

#include "text/alphabet.hpp"
#include "text/normalizer.hpp"

namespace fp8train::text {
namespace {

/// `continues` holds until the first word is given, if that must get no space before it.
void split_from(const PreTokenizer& steps, std::size_t first, std::string_view text, bool& continues,
                const PieceSink& sink) {
  if (first < steps.splits.size()) {
    steps.splits[first].split(text,
                              [&](std::string_view piece) { split_from(steps, first + 1, piece, continues, sink); });
  } else if (!std::exchange(continues, false) && steps.add_prefix_space && !text.starts_with(' ')) {
    split_from(steps, first, std::string(" ").append(text), continues, sink);
  } else if (steps.word_pattern) {
    steps.word_pattern->split(text, sink);
  } else {
    sink(text);
  }
}

/// Starts a word at each blank, or only at the first of each run.
void split_at_blanks(std::string_view text, bool at_each, const PieceSink& sink) {
  std::size_t start = 0;
  for (std::size_t at = 0; (at = text.find(kBlank, at + 1)) != std::string_view::npos;) {
    if (!at_each && text.substr(0, at).ends_with(kBlank)) continue;
    sink(text.substr(start, at - start));
    start = at;
  }
  sink(text.substr(start));
}

std::string with_blanks(Metaspace::Prepend prepend, std::string_view text, Start start) {
  const bool wanted = (prepend == Metaspace::Prepend::Always && start != Start::WithinText) ||
                      (prepend == Metaspace::Prepend::First && start == Start::Text);
  const bool has_one = text.starts_with(' ') || text.starts_with(kBlank);
  return normalize(wanted && !has_one ? Normalizer::BlanksWithPrefix : Normalizer::Blanks, text);
}

}  // namespace

void PreTokenizer::for_each_word(std::string_view text, Start start, const PieceSink& sink) const {
  if (text.empty()) return;
  const std::string marked = metaspace ? with_blanks(metaspace->prepend, text, start) : "";
  if (metaspace) text = marked;
  const bool split_at_each = metaspace && metaspace->split;
  if (split_at_each || split_at_runs) return split_at_blanks(text, split_at_each, sink);
  bool continues = start == Start::WithinText;
  split_from(*this, 0, text, continues, sink);
}

}  // namespace fp8train::text
