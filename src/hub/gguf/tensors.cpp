#include "hub/gguf/tensors.hpp"

#include <algorithm>
#include <map>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "io/ascii.hpp"

namespace fp8train::gguf {
namespace {

constexpr Rename kUsualNames[] = {{"embed_tokens", "token_embd"},
                                  {"norm", "output_norm"},
                                  {"lm_head", "output"},
                                  {"input_layernorm", "attn_norm"},
                                  {"self_attn.q_proj", "attn_q"},
                                  {"self_attn.k_proj", "attn_k"},
                                  {"self_attn.v_proj", "attn_v"},
                                  {"self_attn.o_proj", "attn_output"},
                                  {"self_attn.q_norm", "attn_q_norm"},
                                  {"self_attn.k_norm", "attn_k_norm"},
                                  {"post_attention_layernorm", "ffn_norm"},
                                  {"pre_feedforward_layernorm", "ffn_norm"},
                                  {"post_feedforward_layernorm", "post_ffw_norm"},
                                  {"mlp.gate_proj", "ffn_gate"},
                                  {"mlp.up_proj", "ffn_up"},
                                  {"mlp.down_proj", "ffn_down"},
                                  {"mlp.gate", "ffn_gate_inp"},
                                  {"mlp.experts.gate_proj", "ffn_gate_exps"},
                                  {"mlp.experts.up_proj", "ffn_up_exps"},
                                  {"mlp.experts.down_proj", "ffn_down_exps"}};

/// llama.cpp reads these matrices only in FP32, or a small error in them would choose other experts.
constexpr std::string_view kFp32Matrices[] = {"ffn_gate_inp", "ffn_gate_inp_shexp", "position_embd", "ssm_conv1d"};

/// "model.layers.3.mlp.experts.7.up_proj.weight" has the numbers 3 and 7, and the stem "mlp.experts.up_proj".
struct ParsedName {
  explicit ParsedName(std::string_view name) {
    while (!name.empty()) {
      const std::string_view word = name.substr(0, name.find('.'));
      name.remove_prefix(std::min(word.size() + 1, name.size()));
      if (const auto number = ascii::parse_count(word)) {
        if (numbers.empty()) stem.clear();
        numbers.push_back(*number);
      } else if (word == "weight" || word == "bias") {
        suffix = fmt::format(".{}", word);
      } else if (word != "model" && word != "transformer") {
        stem.append(stem.empty() ? "" : ".").append(word);
      }
    }
  }

  std::vector<std::int64_t> numbers;
  std::string stem;
  std::string suffix;
};

std::string_view renamed(const std::string& stem, std::span<const Rename> own) {
  for (const std::span<const Rename> names : {own, std::span<const Rename>(kUsualNames)})
    if (const auto found = std::ranges::find(names, stem, &Rename::from); found != names.end()) return found->to;
  fail<UsageError>("GGUF has no name for '{}'", stem);
}

}  // namespace

std::vector<PlannedTensor> plan_tensors(const CausalLm& model, std::span<const Rename> own) {
  std::vector<PlannedTensor> tensors;
  std::map<std::string, std::size_t> places;
  for (const NamedParameter& named : model.parameters()) {
    for (const StoredPart& part : model.stored_weight(named.name, {}).parts(named.parameter.shape())) {
      const ParsedName parsed(part.names.front());
      const std::string_view stem = renamed(parsed.stem, own);
      const std::string layer = parsed.numbers.empty() ? "" : fmt::format("blk.{}.", parsed.numbers.front());
      const auto [place, is_new] = places.emplace(layer + std::string(stem) + parsed.suffix, tensors.size());
      if (is_new)
        tensors.push_back(
            {.name = place->first, .shape = part.shape, .stays_fp32 = std::ranges::count(kFp32Matrices, stem) > 0});
      PlannedTensor& tensor = tensors[place->second];
      tensor.runs.push_back({named.parameter, part.names.front(), part.first_element(), numel_of(part.shape)});
      if (parsed.numbers.size() < 2) continue;
      // Experts come in order, and each may bring more than one matrix.
      const std::int64_t experts = parsed.numbers.back() + 1;
      tensor.shape = {experts, std::ssize(tensor.runs) / experts * part.shape[0], part.shape[1]};
    }
  }
  return tensors;
}

void transpose_groups(std::vector<float>& values, std::int64_t first, std::int64_t outer, std::int64_t inner,
                      std::int64_t size) {
  std::vector<float> grid(outer * inner * size);
  for (auto start = values.begin() + first; start != values.end(); start += std::ssize(grid)) {
    std::copy_n(start, grid.size(), grid.begin());
    for (std::int64_t group = 0; group < outer * inner; ++group)
      std::copy_n(grid.begin() + group * size, size, start + (group % inner * outer + group / inner) * size);
  }
}

}  // namespace fp8train::gguf
