#include "diagnostics/check/check.hpp"

#include <fmt/core.h>

#include "diagnostics/check/table.hpp"

namespace fp8train::check {

std::vector<Case> all_cases() {
  Table table;
  add_cast_cases(table);
  add_primitive_cases(table);
  add_matmul_cases(table);
  add_elementwise_cases(table);
  add_norm_cases(table);
  add_rotary_cases(table);
  add_attention_cases(table);
  add_cached_attention_cases(table);
  add_causal_convolution_cases(table);
  add_delta_rule_cases(table);
  add_top_k_cases(table);
  add_row_cases(table);
  add_cross_entropy_cases(table);
  add_convolution_pooling_cases(table);
  add_state_cases(table);
  add_shard_cases(table);
  return std::move(table).cases();
}

Result run(const Case& test_case, const Device& device) {
  return run(test_case, device, backend_of(device).matrix_accuracy());
}

Result run(const Case& test_case, const Device& device, const MatrixAccuracy& accuracy) {
  Fixture test(device, accuracy, test_case.name);
  test_case.body(test);
  return test.finish();
}

std::string describe(const Result& result) {
  std::string text;
  for (const Mismatch& wrong : result.mismatches) {
    text += fmt::format("{}[{}] is {:.9g}, expected {:.9g} ± {:.3g} ({} wrong)\n", wrong.output, wrong.index, wrong.got,
                        wrong.expected, wrong.tolerance, wrong.count);
  }
  return text;
}

}  // namespace fp8train::check
