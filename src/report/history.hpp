// A run's history in bounded memory: its metrics, and what each layer's FP8 casts lost.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "fp8train/engine.hpp"

namespace fp8train::report {

/// One quantity over the steps. It keeps each value until there are too many, and then merges neighbouring steps.
class Trace {
 public:
  static constexpr std::size_t kMaxPoints = 400;

  /// The values of a range of steps. All but `step` and `gaps` describe the finite ones.
  struct Point {
    std::int64_t step = 0;  ///< The range's last that had a value.
    std::int64_t count = 0;
    std::int64_t gaps = 0;  ///< Values that were not finite.
    double mean = 0;
    double low = std::numeric_limits<double>::infinity();
    double high = -std::numeric_limits<double>::infinity();

    void merge(const Point& later);
  };

  /// A step before the last one's is ignored.
  void add(std::int64_t step, double value);

  const std::vector<Point>& points() const { return points_; }
  /// All points merged.
  Point overall() const;
  /// The last value, finite or not.
  double last() const { return last_; }

 private:
  void append(const Point& point);

  std::vector<Point> points_;
  std::int64_t steps_per_point_ = 1;
  double last_ = 0;
};

/// By the names of the fields of metrics.jsonl.
using Traces = std::map<std::string, Trace, std::less<>>;

/// In about a hundred windows of steps, however long the run is.
class LayerHistory {
 public:
  struct Window {
    std::int64_t first_step = 0;
    std::int64_t last_step = 0;
    std::int64_t applied_steps = 0;  ///< Those that were not skipped.
    std::vector<CastLosses> layers;  ///< The means over the applied steps.
  };

  LayerHistory(std::vector<std::string> layers, std::int64_t total_steps);

  /// Takes every step. Returns whether this one completed the last of windows().
  bool add(const StepReport& step);

  const std::vector<std::string>& layers() const { return layers_; }
  const std::vector<Window>& windows() const { return windows_; }
  /// Each layer's means over all windows.
  std::vector<CastLosses> overall() const;

  std::string to_json() const;
  /// Takes the windows of a to_json() that end by `last_step`. Throws InputError, naming `file`, if it is damaged or
  /// has other layers.
  void restore(std::string_view json, const std::string& file, std::int64_t last_step);

 private:
  std::vector<std::string> layers_;
  std::int64_t total_steps_;
  std::int64_t steps_per_window_;
  std::vector<Window> windows_;
};

}  // namespace fp8train::report
