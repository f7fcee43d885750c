// Prints the traffic of one training step of Qwen2.5-1.5B under several settings, and the overlap of an offloaded one.
#include <fmt/core.h>

#include <cstdio>
#include <exception>

#include "traffic/overlap.hpp"
#include "traffic/report.hpp"

int main() try {
  using namespace fp8train;
  const auto print = [](std::string_view title, const Fp8Options& fp8) {
    const traffic::Job job{.fp8 = fp8};
    fmt::print("## {}\n\n{}\n", title, traffic::report(job, traffic::trace_step(job)));
  };
  print("The defaults", {});
  print("recipe: delayed", {.recipe = Recipe::Delayed});
  print("recipe: delayed, grad_dtype: fp32", {.recipe = Recipe::Delayed, .grad_dtype = GradientStorage::FP32});
  print("recipe: delayed, grad_dtype: fp32, exclude: []",
        {.recipe = Recipe::Delayed, .grad_dtype = GradientStorage::FP32, .exclude = {}});
  fmt::print("## Qwen2.5-14B, offloaded. Projected, not measured\n\n{}", traffic::overlap_report());
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_traffic: %s\n", error.what());
  return 1;
}
