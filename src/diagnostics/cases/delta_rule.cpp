// DeltaRule and DeltaRuleBackward, against the recurrence.
#include <fmt/ranges.h>

#include <numeric>

#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

struct DeltaSetup {
  std::string_view name = "normal";
  std::vector<std::int32_t> lengths;
  int key_heads = 1;
  int value_heads = 1;
  std::int64_t key_size = 16;
  std::int64_t value_size = 32;
  Fill qkv = kNormal;
  Fill log_decay = {.mean = -0.03, .reach = 0.03};
  Fill beta = {.mean = 0.5, .reach = 0.5};
  double cancellation = 1;  ///< How much larger the gradients' terms are than usual, beside their sums.
};

std::string label(const DeltaSetup& setup) {
  return fmt::format("lengths {} heads {}x{}:{}x{} {}", fmt::join(setup.lengths, ","), setup.key_heads, setup.key_size,
                     setup.value_heads, setup.value_size, setup.name);
}

/// Estimates would grow without bound along the recurrence, so a result may be off by a share of its amax.
Estimates within_share(const Values& values, DType dtype, double cancellation = 1) {
  constexpr double kCutOffDecay = 1e-15;
  const double share = dtype == DType::F32 ? 0x1p-18 : dtype == DType::F16 ? 0x1p-9 : 0x1p-6;
  const double error = cancellation * share * amax_of(values) + kCutOffDecay;
  Estimates estimates;
  for (const double value : values) estimates.emplace_back(value, error);
  return estimates;
}

/// x / √(Σ x² + 1e-6) × length.
struct UnitVector {
  UnitVector(const double* x, std::int64_t size, double to_length)
      : values(x, x + size), length(to_length), factor(length / std::sqrt(std::inner_product(x, x + size, x, 1e-6))) {
    for (double& value : values) value *= factor;
  }

  void pass_back(const Values& grad, double* x_grad) const {
    const double along = std::inner_product(grad.begin(), grad.end(), values.begin(), 0.0) / (length * length);
    for (std::size_t i = 0; i < grad.size(); ++i) x_grad[i] += factor * (grad[i] - along * values[i]);
  }

  Values values;
  double length;
  double factor;
};

class DeltaReference {
 public:
  DeltaReference(Fixture& test, DType dtype, const DeltaSetup& setup)
      : keys_(setup.key_size), values_(setup.value_size), offsets_(setup.lengths.size() + 1) {
    std::partial_sum(setup.lengths.begin(), setup.lengths.end(), offsets_.begin() + 1);
    const std::int64_t tokens = offsets_.back();
    out_shape = {tokens, setup.value_heads * values_};
    qkv_ = test.input(dtype, {tokens, 2 * keys_ * setup.key_heads + out_shape[1]}, setup.qkv);
    log_decay_ = test.input(DType::F32, {tokens, setup.value_heads}, setup.log_decay);
    beta_ = test.input(DType::F32, {tokens, setup.value_heads}, setup.beta);
    problem = {.qkv = qkv_,
               .log_decay = log_decay_,
               .beta = beta_,
               .offsets = test.indices(offsets_),
               .max_length = std::ranges::max(setup.lengths),
               .key_heads = setup.key_heads,
               .value_heads = setup.value_heads,
               .key_size = keys_,
               .value_size = values_};
    out.resize(numel_of(out_shape));
    qkv_grad.resize(qkv_.size());
    log_decay_grad.resize(beta_.size());
    beta_grad.resize(beta_.size());
  }

  Shape state_shape() const { return {std::ssize(offsets_) - 1, problem.value_heads, keys_, values_}; }

  /// Returns the final states. With `out_grad` it also passes back.
  Values run(Values states, const Values& out_grad = {}) {
    double* state = states.data();
    for (std::size_t sequence = 0; sequence + 1 < offsets_.size(); ++sequence) {
      for (int head = 0; head < problem.value_heads; ++head, state += keys_ * values_) {
        std::vector<Step> steps;
        for (std::int64_t token = offsets_[sequence]; token < offsets_[sequence + 1]; ++token)
          steps.push_back(step(place_of(token, head), state));
        Values state_grad(keys_ * values_);
        for (; !out_grad.empty() && !steps.empty(); steps.pop_back())
          pass_back(steps.back(), out_grad.data(), state_grad.data());
      }
    }
    return states;
  }

  op::DeltaRuleProblem problem;
  Shape out_shape;
  Values out;
  Values qkv_grad;
  Values log_decay_grad;
  Values beta_grad;

 private:
  /// Where one head of one token lies in the tensors.
  struct Place {
    std::int64_t query, key, value, gate, out;
  };

  struct Step {
    Place at;
    UnitVector query;
    UnitVector key;
    Values decayed;   ///< The state, before the token writes to it.
    Values residual;  ///< v - Sᵀk
  };

  Place place_of(std::int64_t token, int head) const {
    const std::int64_t row = token * columns_of(qkv_);
    const std::int64_t query = row + head / (problem.value_heads / problem.key_heads) * keys_;
    const std::int64_t all_keys = problem.key_heads * keys_;
    const std::int64_t gate = token * problem.value_heads + head;
    return {query, query + all_keys, row + 2 * all_keys + head * values_, gate, gate * values_};
  }

  Step step(const Place& at, double* state) {
    const double* qkv = qkv_.values.data();
    Step now{at, UnitVector(qkv + at.query, keys_, 1 / std::sqrt(keys_)), UnitVector(qkv + at.key, keys_, 1),
             Values(keys_ * values_), Values(qkv + at.value, qkv + at.value + values_)};
    const double decay = std::exp(log_decay_[at.gate]);
    const double beta = beta_[at.gate];
    const double* q = now.query.values.data();
    const double* k = now.key.values.data();
    double* decayed = now.decayed.data();
    for (std::int64_t j = 0; j < values_; ++j) {
      double& residual = now.residual[j];
      double& result = out[at.out + j];
      for (std::int64_t i = 0, ij = j; i < keys_; ++i, ij += values_) {
        decayed[ij] = decay * state[ij];
        residual -= decayed[ij] * k[i];
      }
      for (std::int64_t i = 0, ij = j; i < keys_; ++i, ij += values_) {
        state[ij] = decayed[ij] + beta * k[i] * residual;
        result += state[ij] * q[i];
      }
    }
    return now;
  }

  void pass_back(const Step& now, const double* out_grad, double* state_grad) {
    const Place& at = now.at;
    const double decay = std::exp(log_decay_[at.gate]);
    const double beta = beta_[at.gate];
    const double* q = now.query.values.data();
    const double* k = now.key.values.data();
    const double* decayed = now.decayed.data();
    Values query_grad(keys_);
    Values key_grad(keys_);
    for (std::int64_t j = 0; j < values_; ++j) {
      const double residual = now.residual[j];
      const double grad = out_grad[at.out + j];
      double update_grad = 0;
      for (std::int64_t i = 0, ij = j; i < keys_; ++i, ij += values_) {
        query_grad[i] += (decayed[ij] + beta * k[i] * residual) * grad;
        state_grad[ij] += q[i] * grad;
        update_grad += state_grad[ij] * k[i];
      }
      beta_grad[at.gate] += update_grad * residual;
      qkv_grad[at.value + j] = beta * update_grad;
      double& decay_grad = log_decay_grad[at.gate];
      for (std::int64_t i = 0, ij = j; i < keys_; ++i, ij += values_) {
        key_grad[i] += beta * (state_grad[ij] * residual - decayed[ij] * update_grad);
        const double decayed_grad = state_grad[ij] - k[i] * beta * update_grad;
        decay_grad += decayed_grad * decayed[ij];
        state_grad[ij] = decay * decayed_grad;
      }
    }
    now.query.pass_back(query_grad, &qkv_grad[at.query]);
    now.key.pass_back(key_grad, &qkv_grad[at.key]);
  }

  std::int64_t keys_;
  std::int64_t values_;
  std::vector<std::int32_t> offsets_;
  Array qkv_;
  Array log_decay_;
  Array beta_;
};

/// Both passes.
void delta_rule(Fixture& test, DType dtype, const DeltaSetup& setup) {
  DeltaReference reference(test, dtype, setup);
  const op::DeltaRuleProblem& problem = reference.problem;
  const Tensor out = test.output(dtype, reference.out_shape);
  const Array out_grad = test.input(dtype, reference.out_shape);
  const op::DeltaRuleBackward backward{.problem = problem,
                                       .out_grad = out_grad,
                                       .qkv_grad = test.output(dtype, problem.qkv.shape()),
                                       .log_decay_grad = test.output(DType::F32, problem.beta.shape()),
                                       .beta_grad = test.output(DType::F32, problem.beta.shape())};
  test.run(op::DeltaRule{.problem = problem, .out = out});
  test.run(backward);

  reference.run(Values(numel_of(reference.state_shape())), out_grad.values);
  test.expect("out", out, within_share(reference.out, dtype));
  test.expect("qkv_grad", backward.qkv_grad, within_share(reference.qkv_grad, dtype, setup.cancellation));
  test.expect("log_decay_grad", backward.log_decay_grad,
              within_share(reference.log_decay_grad, dtype, setup.cancellation));
  test.expect("beta_grad", backward.beta_grad, within_share(reference.beta_grad, dtype, setup.cancellation));
}

void delta_rule_with_state(Fixture& test, DType dtype, const DeltaSetup& setup) {
  DeltaReference reference(test, dtype, setup);
  const Array state = test.in_out(DType::F32, reference.state_shape());
  const Tensor out = test.output(dtype, reference.out_shape);
  test.run(op::DeltaRule{.problem = reference.problem, .state = state, .out = out});

  test.expect("state", state, within_share(reference.run(state.values), dtype));
  test.expect("out", out, within_share(reference.out, dtype));
}

}  // namespace

void add_delta_rule_cases(Table& table) {
  const DeltaSetup grouped{.lengths = {3, 0, 1}, .key_heads = 2, .value_heads = 4, .key_size = 5, .value_size = 3};
  for (const DType dtype : kPlainDTypes) {
    table.add("delta_rule", delta_rule, dtype, grouped);
    table.add("delta_rule_with_state", delta_rule_with_state, dtype, grouped);
  }
  const std::vector<DeltaSetup> setups{
      {.lengths = {0}, .value_heads = 2},
      {.lengths = {1, 131, 64}},
      {.lengths = {66}, .value_heads = 2, .key_size = 7, .value_size = 1},
      {.name = "strong-decay", .lengths = {70}, .log_decay = {.mean = -50, .reach = 50}},
      {.name = "one-reset",
       .lengths = {70},
       .log_decay = {.mean = -0.03, .reach = 0.03, .special = -kInfinity, .position = 0.1}},
      {.name = "similar-keys",
       .lengths = {70},
       .qkv = {.mean = 1, .reach = 0.5},
       .log_decay = kZeros,
       .beta = {.mean = 0.999, .reach = 0.001},
       .cancellation = 8},
      {.name = "short-keys", .lengths = {9}, .qkv = {.reach = 1e-3}},
  };
  for (const DType dtype : {DType::F32, DType::BF16}) {
    for (const DeltaSetup& setup : setups) table.add("delta_rule", delta_rule, dtype, setup);
    table.add("delta_rule_with_state", delta_rule_with_state, dtype, DeltaSetup{.lengths = {70, 1}});
  }
  table.add("delta_rule", delta_rule, DType::F32, DeltaSetup{.lengths = {5}, .key_size = 270, .value_size = 70});
  table.add("delta_rule", delta_rule, DType::BF16, DeltaSetup{.lengths = {66}, .key_size = 128, .value_size = 128});
}

}  // namespace fp8train::check
