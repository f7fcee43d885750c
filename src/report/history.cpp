#include "report/history.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "io/json.hpp"

namespace fp8train::report {

void Trace::Point::merge(const Point& later) {
  step = later.step;
  gaps += later.gaps;
  if (later.count == 0) return;
  count += later.count;
  mean = std::lerp(mean, later.mean, static_cast<double>(later.count) / static_cast<double>(count));
  low = std::min(low, later.low);
  high = std::max(high, later.high);
}

void Trace::add(std::int64_t step, double value) {
  if (!points_.empty() && step < points_.back().step) return;
  last_ = value;
  append(std::isfinite(value) ? Point{.step = step, .count = 1, .mean = value, .low = value, .high = value}
                              : Point{.step = step, .gaps = 1});
  while (points_.size() > kMaxPoints) {
    steps_per_point_ *= 2;
    for (const Point& point : std::exchange(points_, {})) append(point);
  }
}

void Trace::append(const Point& point) {
  const auto range_of = [&](const Point& other) { return (other.step - 1) / steps_per_point_; };
  if (points_.empty() || range_of(points_.back()) != range_of(point)) points_.emplace_back();
  points_.back().merge(point);
}

Trace::Point Trace::overall() const {
  Point all;
  for (const Point& point : points_) all.merge(point);
  return all;
}

namespace {

using Window = LayerHistory::Window;

constexpr std::int64_t kWindows = 100;
constexpr std::array kShares = {std::pair("saturation", &CastLosses::saturation),
                                std::pair("underflow", &CastLosses::underflow)};

/// Adds the means of some more steps.
void accumulate(Window& window, const std::vector<CastLosses>& means, std::int64_t steps) {
  if (steps == 0) return;
  window.applied_steps += steps;
  const double weight = static_cast<double>(steps) / static_cast<double>(window.applied_steps);
  for (std::size_t i = 0; i < window.layers.size(); ++i) {
    for (const auto& [name, share] : kShares)
      window.layers[i].*share = std::lerp(window.layers[i].*share, means.at(i).*share, weight);
  }
}

Window read_window(const JsonFields& fields, std::size_t layers) {
  Window window = {.first_step = fields.get<std::int64_t>("first_step"),
                   .last_step = fields.get<std::int64_t>("last_step"),
                   .applied_steps = fields.get<std::int64_t>("applied_steps"),
                   .layers = std::vector<CastLosses>(layers)};
  if (window.first_step < 1 || window.last_step < window.first_step || window.applied_steps < 0 ||
      window.applied_steps > window.last_step - window.first_step + 1)
    fields.reject("windows", "has an impossible range of steps");
  for (const auto& [name, share] : kShares) {
    const Json& values = fields.array(name);
    const auto is_share = [](const Json& value) { return value.is_number() && value >= 0 && value <= 1; };
    if (values.size() != layers || !std::all_of(values.begin(), values.end(), is_share))
      fields.reject(name, "must have a number from 0 to 1 for each layer");
    for (std::size_t i = 0; i < layers; ++i) window.layers[i].*share = values[i].get<double>();
  }
  return window;
}

}  // namespace

LayerHistory::LayerHistory(std::vector<std::string> layers, std::int64_t total_steps)
    : layers_(std::move(layers)), total_steps_(total_steps), steps_per_window_((total_steps - 1) / kWindows + 1) {}

bool LayerHistory::add(const StepReport& step) {
  const bool continues =
      !windows_.empty() && windows_.back().last_step == step.step - 1 && (step.step - 1) % steps_per_window_ != 0;
  if (!continues) windows_.push_back({.first_step = step.step, .layers = std::vector<CastLosses>(layers_.size())});
  windows_.back().last_step = step.step;
  accumulate(windows_.back(), step.layer_losses, step.skipped ? 0 : 1);
  return step.step % steps_per_window_ == 0 || step.step == total_steps_;
}

std::vector<CastLosses> LayerHistory::overall() const {
  Window all = {.layers = std::vector<CastLosses>(layers_.size())};
  for (const Window& window : windows_) accumulate(all, window.layers, window.applied_steps);
  return all.layers;
}

std::string LayerHistory::to_json() const {
  Json json = {{"layers", layers_}, {"windows", Json::array()}};
  for (const Window& window : windows_) {
    Json object = {
        {"first_step", window.first_step}, {"last_step", window.last_step}, {"applied_steps", window.applied_steps}};
    for (const auto& [name, share] : kShares) {
      Json& values = object[name] = Json::array();
      for (const CastLosses& layer : window.layers) values.push_back(layer.*share);
    }
    json["windows"].push_back(std::move(object));
  }
  return json.dump() + '\n';
}

void LayerHistory::restore(std::string_view json, const std::string& file, std::int64_t last_step) {
  const Json parsed = parse_json(json, file);
  const JsonFields fields(parsed, file);
  if (fields.array("layers") != Json(layers_)) fields.reject("layers", "are not those of this run");
  std::vector<Window> windows;
  for (const Json& object : fields.array("windows")) {
    Window window = read_window(JsonFields(object, file), layers_.size());
    if (window.last_step <= last_step) windows.push_back(std::move(window));
  }
  windows_ = std::move(windows);
}

}  // namespace fp8train::report
