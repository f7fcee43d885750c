// Warns of the layers whose values keep saturating or underflowing in FP8, and says what to change.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fp8train/engine.hpp"

namespace fp8train::report {

class Fp8Watch {
 public:
  /// A layer is named if its input or its gradient is over a limit in kStrikes of the last kMemory steps that were not
  /// skipped.
  static constexpr CastLosses kLimits = {.saturation = 0.01, .underflow = 0.16};
  static constexpr std::size_t kStrikes = 5;
  static constexpr std::size_t kMemory = 10;
  /// The steps from the first warning to the earliest next one. Each later pause is twice as long.
  static constexpr std::int64_t kFirstPause = 50;

  Fp8Watch(const std::vector<std::string>& layers, Fp8Options options);

  /// Takes every step. A warning names the layers that were found since the last one, and no layer is found twice.
  std::optional<std::string> observe(const StepReport& step);
  /// The warning that a pause holds back, if any.
  std::optional<std::string> flush();

 private:
  struct Layer {
    std::string name;
    std::bitset<kMemory> saturated;
    std::bitset<kMemory> underflowed;
    CastLosses worst;  ///< The highest shares since it last had no strike.

    bool saturates() const { return saturated.count() >= kStrikes; }
    bool underflows() const { return underflowed.count() >= kStrikes; }
    bool is_found() const { return saturates() || underflows(); }
  };

  std::string suggestions(const CastLosses& losses) const;

  std::vector<Layer> layers_;
  Fp8Options options_;
  std::vector<std::size_t> found_;
  std::size_t warned_ = 0;  ///< How many of those have had their warning.
  std::int64_t quiet_until_ = 0;
  std::int64_t pause_ = kFirstPause;
};

}  // namespace fp8train::report
