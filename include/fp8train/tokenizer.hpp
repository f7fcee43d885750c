#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fp8train {

namespace text {
struct Pipeline;
}

/// For Tokenizer::encode().
struct EncodeOptions {
  /// Whether to add what the tokenizer puts around every text, such as BOS. GPT-2's adds nothing.
  bool add_special_tokens = true;
};

/// BPE, over bytes or over characters as SentencePiece has it, that gives the ids of Hugging Face's tokenizers.
/// Immutable: copies are cheap, and threads may share one.
class Tokenizer {
 public:
  /// Reads tokenizer.json in a model's folder, or else vocab.json and merges.txt, and the files that name special
  /// tokens. A missing file or an unsupported feature is an InputError. `additional_special_tokens` get the next free
  /// ids; one that the files have already keeps its id, and becomes special.
  explicit Tokenizer(const std::filesystem::path& folder,
                     const std::vector<std::string>& additional_special_tokens = {});

  /// The ids of a text. Throws InputError if `text` is not UTF-8.
  std::vector<std::int32_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The text of `ids`, special tokens included. Bytes that are not UTF-8 become U+FFFD.
  std::string decode(std::span<const std::int32_t> ids) const;

  /// One more than the largest id.
  std::int64_t vocab_size() const;
  /// The tokens that begin and end a text, if the model has them.
  std::optional<std::int32_t> bos_id() const;
  std::optional<std::int32_t> eos_id() const;

  // The rest is for the library's own use.

  /// The bytes of one token, which may be part of a character. Empty for an id that has no token, since a model's
  /// embedding is often padded beyond its tokenizer.
  std::string_view bytes_of(std::int32_t id) const;
  /// Whether this is EOS or an added token that is marked as special.
  bool is_special(std::int32_t id) const;
  const text::Pipeline& impl() const { return *pipeline_; }

 private:
  std::shared_ptr<const text::Pipeline> pipeline_;
};

}  // namespace fp8train
