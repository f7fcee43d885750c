// The elements of report.html: text, numbers, charts as inline SVG, and the table of layers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "report/history.hpp"

namespace fp8train::report {

/// Any bytes as text for an element or a quoted attribute. Control characters and bytes that are not UTF-8 become
/// U+FFFD.
std::string escaped(std::string_view text);

enum class Notation : std::uint8_t {
  Plain,    ///< 0.25, 3e-5 or 41.5k.
  Percent,  ///< Of a share from 0 to 1.
  Bytes,    ///< 352.8 MB.
};

/// A number to so many significant digits, at least 3, or "not finite".
std::string shown(double value, Notation notation, int digits = 4);

/// 12,345.
std::string grouped(std::int64_t count);

enum class Range : std::uint8_t {
  FromZero,
  Fitted,  ///< Around the values, and logarithmic if they are positive and far apart.
};

struct Curve {
  std::string label;  ///< For the legend, which only a chart of several curves has.
  const Trace* trace;
  bool second_colour = false;
};

struct Chart {
  std::string title;
  std::vector<Curve> curves;
  Notation notation = Notation::Plain;
  Range range = Range::FromZero;
  bool wide = false;  ///< Takes two columns of the page.
};

/// The steps that all plots of a page span.
struct StepRange {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

/// A <figure>. Merged steps show as their mean inside a band from the lowest to the highest value, and values that are
/// not finite as marks along the top.
std::string figure(const Chart& chart, StepRange steps);

/// HTML with a row for each layer: its underflow and saturation as strips over the steps, and their means. In a deep
/// model only the layers that lost most get strips. Empty if there are no layers or no steps.
std::string layer_table(const LayerHistory& history);

}  // namespace fp8train::report
