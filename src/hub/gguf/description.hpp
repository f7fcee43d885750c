// The steps in which a family is put into llama.cpp's terms. Most facts come from the model as it was built, so that
// its config is interpreted only once.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/gguf/tensors.hpp"
#include "io/gguf.hpp"
#include "io/json.hpp"
#include "models/layers/attention.hpp"

namespace fp8train::gguf {

using Warn = std::function<void(const std::string&)>;

struct ModelDescription {
  Metadata metadata;
  std::vector<PlannedTensor> tensors;
};

/// What an architecture has for a RoPE that no formula gives.
enum class RopeTables : std::uint8_t { None, One, ShortAndLong, Either };

class Describer {
 public:
  /// Starts with the tensors, and the keys that every architecture has.
  Describer(const CausalLm& model, std::string_view architecture, std::span<const Rename> names, Warn warn);

  ModelDescription take() { return std::move(result_); }

  // ---- The model

  const JsonFields& config() const { return config_; }
  std::int64_t width() const { return shape_of("token_embd.weight")[1]; }
  /// For each layer its attention, or null if it has another kind of mixer.
  const std::vector<const SelfAttentionOptions*>& layers() const { return layers_; }
  /// That of the first layer that slides, or that does not; or else of any that has attention.
  const SelfAttentionOptions& attention(bool sliding = false) const;
  /// The period in which `holds` is false for a last layer and true for those before. Refuses any other pattern.
  std::int64_t period(std::string_view pattern, const std::function<bool(const SelfAttentionOptions*)>& holds) const;

  /// Throws InputError, which says that the architecture lacks `feature`.
  void require(bool condition, std::string_view feature) const;

  // ---- Keys, without the architecture's name

  void set(std::string_view key, Value value);
  void set_size(std::string_view key, std::int64_t size);
  /// One number if all layers agree, and else a list.
  void set_for_layers(std::string_view key, const std::function<std::int64_t(int layer)>& size_of);

  // ---- Tensors

  std::vector<PlannedTensor>& tensors() { return result_.tensors; }
  /// Those whose names end in `end`.
  std::vector<PlannedTensor*> matching(std::string_view end);
  /// Empty if there is none.
  Shape shape_of(std::string_view name) const;
  /// Runs after any earlier edit of these tensors.
  void edit(std::string_view end, const Edit& change);

  // ---- What several families share

  /// The heads, the norms' epsilon and the MLP's width of a Decoder.
  void decoder();
  void experts(std::string_view chosen_key);
  /// That of the layers that do not slide, unless all do.
  void rope(RopeTables tables = RopeTables::None);
  /// A table of what divides each pair's usual frequency.
  void rope_table(std::string name, double theta, const std::vector<double>& frequencies);
  /// For an architecture that turns neighbouring features of queries and keys, not those half a head apart.
  void interleave_rotary_pairs();
  /// Limits the context to the window, within which an architecture without one computes the same.
  void without_windows();
  /// For an architecture whose sliding layers come in a period, and have a plain RoPE.
  void periodic_windows();
  void without_biases();
  /// For an architecture whose queries are as wide as the stream.
  void without_head_size() const;

 private:
  void limit_context(std::int64_t tokens, std::string_view reason);

  std::string architecture_;
  JsonFields config_;
  Warn warn_;
  std::int64_t context_;
  std::vector<const SelfAttentionOptions*> layers_;
  ModelDescription result_;
};

/// Throws UsageError for a layer that has none.
const Rope& rope_of(const SelfAttentionOptions& attention);

}  // namespace fp8train::gguf
