// What the files in cases/ add their rows to.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "diagnostics/check/check.hpp"
#include "diagnostics/check/fixture.hpp"

namespace fp8train::check {

/// How an argument reads in a case's name.
inline std::string label(DType dtype) { return std::string(to_string(dtype)); }
inline std::string label(const Shape& shape) { return fp8train::describe(shape); }
std::string label(const Storage& storage);
std::string label(const Sample& sample);
template <class Named>
auto label(const Named& named) -> decltype(std::string(named.name)) {
  return std::string(named.name);
}

class Table {
 public:
  /// Adds the case `body(test, arguments...)`, named after the operation and the arguments.
  template <class Body, class... Arguments>
  void add(std::string operation, Body* body, const Arguments&... arguments) {
    ((operation += ' ', operation += label(arguments)), ...);
    cases_.push_back({std::move(operation), [=](Fixture& test) { body(test, arguments...); }});
  }

  std::vector<Case> cases() && { return std::move(cases_); }

 private:
  std::vector<Case> cases_;
};

void add_cast_cases(Table& table);
void add_primitive_cases(Table& table);
void add_matmul_cases(Table& table);
void add_elementwise_cases(Table& table);
void add_norm_cases(Table& table);
void add_rotary_cases(Table& table);
void add_attention_cases(Table& table);
void add_cached_attention_cases(Table& table);
void add_causal_convolution_cases(Table& table);
void add_delta_rule_cases(Table& table);
void add_top_k_cases(Table& table);
void add_row_cases(Table& table);
void add_cross_entropy_cases(Table& table);
void add_convolution_pooling_cases(Table& table);
void add_state_cases(Table& table);
void add_shard_cases(Table& table);

}  // namespace fp8train::check
