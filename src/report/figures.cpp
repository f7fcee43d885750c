#include "report/figures.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace fp8train::report {
namespace {

/// As printf's %g, without the exponent's plus sign and leading zero.
std::string general(double value, int digits) {
  const std::string text = fmt::format("{:.{}g}", value, digits);
  const std::size_t mark = text.find('e');
  return mark == std::string::npos ? text
                                   : fmt::format("{}e{}", text.substr(0, mark), std::stoi(text.substr(mark + 1)));
}

// In pixels.
constexpr int kLabelGap = 7;
constexpr int kStepLabelDrop = 17;

constexpr int kIntervals = 5;         // About so many lie between an axis's ticks.
constexpr int kTickDigits = 6;        // Enough to tell apart the ticks of the narrowest axis.
constexpr double kNarrowest = 1e-3;   // An axis's span beside its values.
constexpr double kLogRatio = 200;     // Values further apart than this get a logarithmic axis.
constexpr double kLargest = 1e300;    // Keeps the arithmetic of an axis finite, as does its reciprocal.
constexpr std::size_t kMaxDots = 40;  // A curve of more points is a bare line.

/// The smallest of 1, 2 and 5 times a power of ten that is no less than `least`.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

/// The bounds and the distance between ticks are exponents of ten if the axis is logarithmic.
struct Axis {
  double low = 0;
  double high = 1;
  double tick = 1;
  bool is_log = false;

  /// From 0 to 1.
  double place(double value) const {
    return std::clamp(((is_log ? std::log10(value) : value) - low) / (high - low), 0.0, 1.0);
  }

  std::vector<double> ticks() const {
    constexpr double kSlack = 1e-6;
    std::vector<double> values;
    for (auto i = std::llround(std::ceil(low / tick - kSlack)); static_cast<double>(i) <= high / tick + kSlack; ++i) {
      const double value = static_cast<double>(i) * tick;
      values.push_back(is_log ? std::pow(10, value) : value);
    }
    return values;
  }
};

Axis step_axis(StepRange steps) {
  const auto low = static_cast<double>(steps.first);
  const double high = std::max(static_cast<double>(steps.last), low + 1);
  return {.low = low, .high = high, .tick = round_step(std::max((high - low) / (kIntervals + 2), 1.0))};
}

Axis value_axis(const Trace::Point& all, Range range) {
  if (all.count == 0) return {};
  double low = std::clamp(all.low, -kLargest, kLargest);
  double high = std::clamp(all.high, -kLargest, kLargest);
  const bool is_log = range == Range::Fitted && low > 1 / kLargest && high > kLogRatio * low;
  if (is_log) {
    low = std::log10(low);
    high = std::log10(high);
  } else if (range == Range::FromZero || high - low < kNarrowest * std::abs(high)) {
    low = std::min(low, 0.0);
    high = std::max(high, 0.0);
  }
  if (high - low < 1 / kLargest) return {};
  const double tick = round_step(std::max((high - low) / kIntervals, is_log ? 1.0 : 0.0));
  return {.low = std::floor(low / tick) * tick, .high = std::ceil(high / tick) * tick, .tick = tick, .is_log = is_log};
}

/// Places in percent of the plot. The style sheet gives that its size, so that text and dots keep theirs on any screen.
struct Frame {
  Axis steps;
  Axis values;

  double x(double step) const { return 100 * steps.place(step); }
  double x(const Trace::Point& point) const { return x(static_cast<double>(point.step)); }
  double y(double value) const { return 100 * (1 - values.place(value)); }
  std::string at(const Trace::Point& point, double value) const {
    return fmt::format("{:.2f},{:.1f} ", x(point), y(value));
  }
};

/// For elements whose coordinates cannot have a percent sign.
std::string stretched(const std::string& shapes) {
  return fmt::format(R"(<svg viewBox="0 0 100 100" preserveAspectRatio="none">{}</svg>)", shapes);
}

std::string draw_axes(const Frame& frame, Notation notation) {
  std::string grid, labels;
  for (const double value : frame.values.ticks()) {
    grid += fmt::format("M0 {:.1f}H100", frame.y(value));
    labels += fmt::format(R"(<text class="y" x="-{}" y="{:.1f}%">{}</text>)", kLabelGap, frame.y(value),
                          shown(value, notation, kTickDigits));
  }
  labels += R"(<g class="steps">)";
  for (const double step : frame.steps.ticks()) {
    labels += fmt::format(R"(<text x="{:.2f}%" y="100%" dy="{}">{}</text>)", frame.x(step), kStepLabelDrop,
                          grouped(std::llround(step)));
  }
  return stretched(fmt::format(R"(<path class="grid" d="{}"/>)", grid)) + labels + "</g>";
}

std::string draw_curve(const Frame& frame, const Curve& curve, Notation notation) {
  const std::vector<Trace::Point>& points = curve.trace->points();
  std::string means, highs, lows, dots, gaps;
  for (const Trace::Point& point : points) {
    if (point.gaps > 0) gaps += fmt::format("M{:.2f} 0v-4", frame.x(point));
    if (point.count == 0) continue;
    means += frame.at(point, point.mean);
    highs += frame.at(point, point.high);
    lows.insert(0, frame.at(point, point.low));
    if (points.size() > kMaxDots) continue;
    dots += fmt::format(R"(<circle cx="{:.2f}%" cy="{:.1f}%" r="3"><title>step {}: {}</title></circle>)",
                        frame.x(point), frame.y(point.mean), grouped(point.step), shown(point.mean, notation));
  }
  std::string shapes = highs == means ? "" : fmt::format(R"(<polygon points="{}{}"/>)", highs, lows);
  shapes += fmt::format(R"(<polyline points="{}"/>)", means);
  if (!gaps.empty()) shapes += fmt::format(R"(<path class="gaps" d="{}"/>)", gaps);
  return fmt::format(R"(<g class="{}">{}{}</g>)", curve.second_colour ? "second" : "first", stretched(shapes), dots);
}

std::string legend(const Chart& chart, const Axis& values, std::int64_t gaps) {
  std::string html = values.is_log ? "<span>log scale</span>" : "";
  if (gaps > 0) html += fmt::format(R"(<span><i class="bad"></i>{} not finite</span>)", grouped(gaps));
  if (chart.curves.size() == 1) return html;
  for (const Curve& curve : chart.curves)
    html += fmt::format(R"(<span><i class="{}"></i>{}</span>)", curve.second_colour ? "second" : "first",
                        escaped(curve.label));
  return html;
}

using Share = double CastLosses::*;

constexpr std::size_t kMaxStrips = 48;
/// The shares from which the classes s1 to s5 of the style sheet colour a strip.
constexpr std::array kShades = {1e-5, 1e-4, 1e-3, 1e-2, 1e-1};
constexpr int kDigits = 3;

std::size_t shade_of(double share) { return std::ranges::upper_bound(kShades, share) - kShades.begin(); }

/// One unit of the viewBox is a step. Neighbouring windows of one shade are drawn as one.
std::string strip(const std::vector<LayerHistory::Window>& windows, std::size_t layer, Share share) {
  const std::int64_t start = windows.front().first_step;
  std::array<std::string, kShades.size() + 1> paths;
  for (std::size_t i = 0; i < windows.size(); ++i) {
    const std::int64_t first = windows[i].first_step;
    const std::size_t shade = shade_of(windows[i].layers[layer].*share);
    while (i + 1 < windows.size() && shade_of(windows[i + 1].layers[layer].*share) == shade) ++i;
    paths[shade] += fmt::format("M{} 1h{}", first - start, windows[i].last_step - first + 1);
  }
  std::string svg =
      fmt::format(R"(<svg viewBox="0 0 {} 2" preserveAspectRatio="none">)", windows.back().last_step - start + 1);
  for (std::size_t shade = 1; shade < paths.size(); ++shade) {
    if (!paths[shade].empty()) svg += fmt::format(R"(<path class="s{}" d="{}"/>)", shade, paths[shade]);
  }
  return svg + "</svg>";
}

std::string mean_cell(double share) {
  const bool is_tiny = share > 0 && share < kShades.front();
  return fmt::format(R"(<td class="mean">{}{}</td>)", is_tiny ? "&lt; " : "",
                     shown(is_tiny ? kShades.front() : share, Notation::Percent, kDigits));
}

/// Marks the layers that lost most.
std::vector<bool> choose_strips(const std::vector<CastLosses>& means) {
  std::vector<std::size_t> order(means.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t layer) { return means[layer].underflow + means[layer].saturation; });
  std::vector<bool> chosen(means.size());
  for (std::size_t i = 0; i < std::min(order.size(), kMaxStrips); ++i) chosen[order[i]] = true;
  return chosen;
}

std::string legend(const std::vector<LayerHistory::Window>& windows) {
  std::string html = fmt::format("<figcaption><b>Steps {} to {}, by layer</b><span>from</span>",
                                 grouped(windows.front().first_step), grouped(windows.back().last_step));
  for (const double share : kShades)
    html += fmt::format(R"(<span><i class="s{}"></i>{}</span>)", shade_of(share), shown(share, Notation::Percent));
  return html + "</figcaption>";
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    if (length < 1 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC) {
      result += "&#xfffd;";
    } else if (std::string_view("&<>\"'").find(text[0]) != std::string_view::npos) {
      result += fmt::format("&#{};", code);
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  }
  return result;
}

std::string shown(double value, Notation notation, int digits) {
  constexpr double kThousand = 1000;
  constexpr double kRoundsToThousand = 999.5;
  constexpr std::array kPrefixes = {"", "k", "M", "G", "T"};
  if (!std::isfinite(value)) return "not finite";
  if (notation == Notation::Percent) return general(value * 100, digits) + '%';
  double scaled = value;
  for (const char* prefix : kPrefixes) {
    if (std::abs(scaled) < kRoundsToThousand)
      return general(scaled, digits) + (notation == Notation::Bytes ? fmt::format(" {}B", prefix) : prefix);
    scaled /= kThousand;
  }
  return general(value, digits);
}

std::string grouped(std::int64_t count) {
  std::string text = std::to_string(count);
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  return text;
}

std::string figure(const Chart& chart, StepRange steps) {
  Trace::Point all;
  for (const Curve& curve : chart.curves) all.merge(curve.trace->overall());
  const Frame frame = {.steps = step_axis(steps), .values = value_axis(all, chart.range)};
  std::string svg = draw_axes(frame, chart.notation);
  for (const Curve& curve : chart.curves) svg += draw_curve(frame, curve, chart.notation);
  return fmt::format(
      "<figure{0}><figcaption><b>{1}</b>{2}</figcaption>"
      "<svg class=\"plot\" role=\"img\" aria-label=\"{1} by step\">{3}</svg></figure>\n",
      chart.wide ? R"( class="wide")" : "", escaped(chart.title), legend(chart, frame.values, all.gaps), svg);
}

std::string layer_table(const LayerHistory& history) {
  if (history.layers().empty() || history.windows().empty()) return "";
  const std::vector<CastLosses> means = history.overall();
  const std::vector<bool> has_strips = choose_strips(means);
  std::string rows, other_rows;
  for (std::size_t layer = 0; layer < means.size(); ++layer) {
    std::string row = fmt::format("<tr><th>{}</th>", escaped(history.layers()[layer]));
    for (const Share share : {&CastLosses::underflow, &CastLosses::saturation}) {
      if (has_strips[layer]) row += fmt::format(R"(<td class="strip">{}</td>)", strip(history.windows(), layer, share));
      row += mean_cell(means[layer].*share);
    }
    (has_strips[layer] ? rows : other_rows) += row + "</tr>\n";
  }
  std::string html = fmt::format(
      R"(<figure>{}<table class="layers"><thead><tr><th>Layer</th><th>Underflow</th><th class="mean">mean</th>)"
      R"(<th>Saturation</th><th class="mean">mean</th></tr></thead>{}</table>)",
      legend(history.windows()), rows);
  if (!other_rows.empty()) {
    html += fmt::format(
        R"(<details><summary>Layers that lost less than these: {}</summary><table class="layers"><thead><tr>)"
        R"(<th>Layer</th><th class="mean">Underflow</th><th class="mean">Saturation</th></tr></thead>{}</table></details>)",
        grouped(static_cast<std::int64_t>(means.size() - kMaxStrips)), other_rows);
  }
  return html + "</figure>\n";
}

}  // namespace fp8train::report
