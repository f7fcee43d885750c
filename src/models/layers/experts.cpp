#include "models/layers/experts.hpp"

#include <algorithm>

#include "fp8train/math.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "nn/layer_support.hpp"
#include "nn/module_impl.hpp"

namespace fp8train {
namespace {

/// In all layers together: eight times those of the largest published model. Each costs a few kilobytes to describe.
constexpr std::int64_t kMaxExperts = 1 << 18;

}  // namespace

ExpertsOptions read_experts(const JsonFields& config, std::string_view chosen_key) {
  const std::string_view key = config.find("num_local_experts") != nullptr ? "num_local_experts" : "num_experts";
  const std::int64_t count = read_size(config, key, kMaxExperts / read_size(config, "num_hidden_layers", kMaxLayers));
  return {.count = count,
          .chosen = static_cast<int>(read_size(config, chosen_key, count)),
          .inner_width = read_size(config, "moe_intermediate_size")};
}

Routing route(const Tensor& probabilities, int chosen, RouterLoad& load) {
  Routing routing(probabilities, chosen);
  if (load.wanted) load.add(probabilities.size(0), sum(probabilities, 0), routing.counts());
  return routing;
}

Tensor balancing_loss(const RouterLoad& load) {
  const auto rows = static_cast<double>(std::max<std::int64_t>(load.rows, 1));
  const Tensor weights = load.choices.detach() * (static_cast<double>(load.choices.numel()) / (rows * rows));
  return sum(load.probabilities * weights, 0, {.keep_dim = true});
}

Experts::Experts(const Hyperparameters& hyper, const ExpertsOptions& options) : options_(options) {
  // Each kind comes together, as in a file that stacks them.
  const auto add = [&](const std::string& kind, std::deque<Linear>& layers, std::int64_t in, std::int64_t out) {
    for (std::int64_t expert = 0; expert < options.count; ++expert) {
      register_module(kind + "." + std::to_string(expert), layers.emplace_back(in, out, LinearOptions{.bias = false}));
      layers.back().impl().is_expert = true;
      initialize(layers.back(), hyper.initial_deviation);
    }
  };
  add("gate_up_proj", gate_up_, hyper.width, 2 * options.inner_width);
  add("down_proj", down_, options.inner_width, hyper.width);
}

Tensor Experts::operator()(const Tensor& x, const Routing& routing, const Tensor& weights) {
  const Tensor gates = apply(gate_up_, routing.dispatch(x), routing);
  const Tensor inner = options_.activation == Activation::Silu ? swiglu(gates) : geglu(gates);
  // The weights pass through the last matmul, before which the rows are narrower.
  return routing.combine(apply(down_, inner * routing.by_slot(weights).to(inner.dtype()), routing));
}

Tensor Experts::apply(const std::deque<Linear>& layers, const Tensor& slots, const Routing& routing) {
  const std::span<const std::int32_t> offsets = routing.offsets();
  std::vector<LinearGroup> groups;
  for (std::size_t expert = 0; expert < layers.size(); ++expert) {
    if (offsets[expert] < offsets[expert + 1])
      groups.push_back({.layer = projection_of(layers[expert]), .begin = offsets[expert], .end = offsets[expert + 1]});
  }
  return grouped_linear(tape_of(*this), groups, slots, layers.front().weight().shape()[0]);
}

StoredWeight Experts::stored(const std::string& module, const std::string& member, const FileLayout& layout) const {
  const std::string kind = member.substr(0, member.find('.'));
  const std::int64_t expert = std::stoll(member.substr(kind.size() + 1));
  if (layout.experts != ExpertLayout::Separate)
    return {.names = {module + "." + kind}, .stack = StackPlace{expert, options_.count}};
  StoredWeight stored{.names = {module + "." + std::to_string(expert) + "." + kind + ".weight"}};
  if (kind == "gate_up_proj")
    stored.segments = {{"gate_proj", options_.inner_width}, {"up_proj", options_.inner_width}};
  return stored;
}

SparseMlp::SparseMlp(const Hyperparameters& hyper, const SparseMlpOptions& options)
    : options_(options),
      router_(hyper.width, options.experts.count, {.bias = false, .fp8 = false}),
      experts_(hyper, options.experts),
      shared_gate_(hyper.width, 1, {.bias = false, .fp8 = false}) {
  register_module("gate", router_);
  register_module("experts", experts_);
  initialize(router_, hyper.initial_deviation);
  if (options.shared_width == 0) return;
  register_module("shared_expert", shared_.emplace(hyper, GatedMlpOptions{.inner_width = options.shared_width}));
  register_module("shared_expert_gate", shared_gate_);
  initialize(shared_gate_, hyper.initial_deviation);
}

Tensor SparseMlp::operator()(const LayerInput& x, const Sequences& sequences, RouterLoad& load) {
  const Tensor input = x.computed();
  const Tensor probabilities = softmax(router_.logits(input));
  const Routing routing = route(probabilities, experts_.chosen(), load);
  Tensor weights = routing.chosen(probabilities);
  if (options_.normalises) weights = weights / sum(weights, 1, {.keep_dim = true});
  Tensor routed = experts_(input, routing, weights);
  if (!shared_) return routed;
  const Tensor shared = (*shared_)({input}, sequences, load);
  return add(routed, shared * sigmoid(shared_gate_(input, sequences)));
}

}  // namespace fp8train
