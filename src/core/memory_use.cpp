#include "core/memory_use.hpp"

#include <fmt/core.h>

#include <string_view>

namespace fp8train {
namespace {

constexpr std::string_view kForLessState =
    "for less state, use precision fp8 with fp8.opt_level O2 or O4, LoRA, or a smaller model";
constexpr std::string_view kForFewerActivations =
    "for fewer activations, set gradient_checkpointing or activation_offloading to true, lower max_length, or lower "
    "per_device_train_batch_size and "
    "raise gradient_accumulation_steps";

std::string mebibytes(std::int64_t bytes) { return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20)); }

std::string_view name_of(MemoryUse use) {
  if (use == MemoryUse::State) return "state";
  return use == MemoryUse::Workspace ? "workspace" : "activations";
}

}  // namespace

std::string describe(const Shortage& shortage) {
  using enum MemoryUse;
  BytesByUse needed = shortage.held;
  needed[shortage.wanted_for] += shortage.wanted_bytes;
  const bool mostly_state = needed[State] > needed[Activations] + needed[Workspace];
  const std::string for_state =
      fmt::format("{}, or on a GPU set offload_optimizer and offload_param to true", kForLessState);
  return fmt::format(
      "out of memory: no room for {} of {} beside {} of state (weights, gradients and moments), {} of activations, {} "
      "of workspace and {} in gaps; {}; {}",
      mebibytes(shortage.wanted_bytes), name_of(shortage.wanted_for), mebibytes(shortage.held[State]),
      mebibytes(shortage.held[Activations]), mebibytes(shortage.held[Workspace]), mebibytes(shortage.idle_bytes),
      mostly_state ? for_state : kForFewerActivations, mostly_state ? kForFewerActivations : for_state);
}

std::string describe_pinned(const Shortage& shortage) {
  using enum MemoryUse;
  return fmt::format(
      "out of host memory: the system would not pin {} beside the {} that are offloaded so far; close other programs, "
      "raise the container's or the job's memory limit, or offload less: {}",
      mebibytes(shortage.wanted_bytes),
      mebibytes(shortage.held[State] + shortage.held[Activations] + shortage.idle_bytes), kForLessState);
}

}  // namespace fp8train
