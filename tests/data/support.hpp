// Loading data that a test spells out.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "data/load_dataset.hpp"

namespace fp8train {

std::ostream& operator<<(std::ostream& stream, const Example& example);

namespace test {

using Ids = std::vector<TokenId>;
using Examples = std::vector<Example>;

inline constexpr TokenId kBos = 256;
inline constexpr TokenId kEos = 257;
inline constexpr TokenId kEndOfTurn = 259;
inline constexpr TokenId kNo = kIgnoreLabel;

/// Each byte is a token, and so is "ab". A text starts with BOS, and EOS is the padding too. The template gives BOS,
/// any tools, and then "role:content<end>" for each message, with any tool calls before the end.
DatasetOptions data_options();

LoadedDataset load(const std::string& content, const DatasetOptions& options = data_options(),
                   const std::string& name = "rows.jsonl");
/// The message of the InputError that loading throws.
std::string refusal(const std::string& content, const DatasetOptions& options = data_options(),
                    const std::string& name = "rows.jsonl");

/// An example's text, with « and » around what is supervised.
std::string marked(const Example& example, const Tokenizer& tokenizer = data_options().load_tokenizer());

Examples examples_of(const Dataset& dataset);
inline Examples examples_of(const LoadedDataset& loaded) { return examples_of(loaded.examples); }

/// JSON Lines in which row i is lengths[i] times the id i.
std::string numbered_rows(const std::vector<int>& lengths);

std::string gzipped(std::string text);

}  // namespace test
}  // namespace fp8train
