#include "report/fp8_watch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "fp8/recipe.hpp"

namespace fp8train::report {
namespace {

constexpr std::size_t kMaxNamed = 3;
constexpr std::size_t kMaxExcluded = 12;  // Beyond this, the trouble is not with single layers.
constexpr int kMoreMargin = 2;

std::string describe(const CastLosses& losses) {
  std::vector<std::string> parts;
  if (losses.underflow > 0) parts.push_back(fmt::format("up to {:.0f}% became zero", 100 * losses.underflow));
  if (losses.saturation > 0) parts.push_back(fmt::format("up to {:.1f}% were clamped", 100 * losses.saturation));
  return fmt::format("{}", fmt::join(parts, " and "));
}

}  // namespace

Fp8Watch::Fp8Watch(const std::vector<std::string>& layers, Fp8Options options) : options_(std::move(options)) {
  for (const std::string& name : layers) layers_.push_back({.name = name});
}

std::optional<std::string> Fp8Watch::observe(const StepReport& step) {
  for (std::size_t i = 0; i < layers_.size() && !step.skipped; ++i) {
    Layer& layer = layers_[i];
    if (layer.is_found()) continue;
    const auto count = [&](double CastLosses::*share, std::bitset<kMemory>& strikes) {
      const double value = step.layer_losses.at(i).*share;
      strikes <<= 1;
      strikes[0] = value > kLimits.*share;
      layer.worst.*share = strikes.none() ? 0 : std::max(layer.worst.*share, value);
    };
    count(&CastLosses::saturation, layer.saturated);
    count(&CastLosses::underflow, layer.underflowed);
    if (layer.is_found()) found_.push_back(i);
  }
  if (warned_ == found_.size() || step.step < quiet_until_) return std::nullopt;
  quiet_until_ = step.step + std::exchange(pause_, 2 * pause_);
  return flush();
}

std::optional<std::string> Fp8Watch::flush() {
  const std::size_t count = found_.size() - warned_;
  if (count == 0) return std::nullopt;
  std::vector<std::string> names;
  CastLosses worst;
  for (; warned_ < found_.size(); ++warned_) {
    const Layer& layer = layers_[found_[warned_]];
    if (names.size() < kMaxNamed) names.push_back(layer.name);
    if (layer.saturates()) worst.saturation = std::max(worst.saturation, layer.worst.saturation);
    if (layer.underflows()) worst.underflow = std::max(worst.underflow, layer.worst.underflow);
  }
  return fmt::format("FP8 keeps losing activations or gradients in {}{}: {}. If the loss suffers, start a run with {}",
                     fmt::join(names, ", "),
                     count > names.size() ? fmt::format(" and {} more", count - names.size()) : "", describe(worst),
                     suggestions(worst));
}

/// Those that keep the layers in FP8 come first.
std::string Fp8Watch::suggestions(const CastLosses& losses) const {
  std::vector<std::string> settings;
  if (losses.underflow > 0 && recipe_of(options_).input.block == kEntireTensor) {
    settings.emplace_back("fp8.recipe: blockwise");  // An outlier then sets the scale of its own block alone.
  } else if (losses.saturation > 0 && recipe_of(options_).delayed) {
    settings.push_back(fmt::format("fp8.margin: {}", options_.margin + kMoreMargin));
    settings.emplace_back("fp8.recipe: current");
  }
  if (found_.size() > kMaxExcluded) {
    settings.emplace_back("precision: bf16");
  } else {
    std::vector<std::string> patterns = options_.exclude;
    for (const std::size_t layer : found_) patterns.push_back(layers_[layer].name);
    settings.push_back(fmt::format("fp8.exclude: {}", patterns));
  }
  return fmt::format("{}", fmt::join(settings, ", or with "));
}

}  // namespace fp8train::report
