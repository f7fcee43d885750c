#include "report/page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "report/figures.hpp"

namespace fp8train::report {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2029; --soft: #5c6573; --rule: #e2e5ea;
  --first: #2462d4; --second: #c75c00; --bad: #d0242f; --good: #187a43; --heat: #6d2fc4 }
@media (prefers-color-scheme: dark) {
  :root { --page: #111418; --card: #1b1f26; --ink: #e6e9ee; --soft: #9aa4b2; --rule: #2e343e;
    --first: #6ba4ff; --second: #ffab57; --bad: #ff7078; --good: #55cc8a; --heat: #cfaaff }
}
body { max-width: 1120px; margin: 0 auto; padding: 28px 20px; background: var(--page); color: var(--ink);
  font: 14px/1.5 system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px }
h2 { margin: 32px 0 8px; font-size: 18px }
p { margin: 0 0 12px; color: var(--soft) }
.state { margin-left: 8px; padding: 2px 10px; border: 1px solid; border-radius: 99px; font-size: 13px;
  vertical-align: middle; white-space: nowrap }
.first { color: var(--first) } .second { color: var(--second) } .bad { color: var(--bad) } .good { color: var(--good) }
figure, .notice, .figures div, .settings { margin: 0; padding: 12px 14px; background: var(--card);
  border: 1px solid var(--rule); border-radius: 8px }
.notice { margin-bottom: 12px; border-left: 4px solid var(--second); color: var(--ink) }
.figures { display: flex; flex-wrap: wrap; gap: 12px; margin: 16px 0 12px }
.figures div { flex: 1 0 auto }
.figures dd { font-size: 22px; font-weight: 600 }
dt, summary { color: var(--soft) }
dd { margin: 0 }
.charts { display: grid; grid-template-columns: 1fr 1fr; gap: 12px; margin-bottom: 12px }
.wide { grid-column: 1 / -1 }
figcaption { display: flex; flex-wrap: wrap; gap: 0 14px; margin-bottom: 6px; color: var(--soft) }
figcaption b { margin-right: auto; color: var(--ink) }
figcaption i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px;
  background: currentColor }
svg { display: block; width: 100%; overflow: visible }
.plot { width: calc(100% - 80px); height: 166px; margin: 12px 22px 24px 58px }
.wide .plot { height: 256px }
.plot path, polyline { vector-effect: non-scaling-stroke }
text { fill: var(--soft); font-size: 12px; text-anchor: middle }
text.y { text-anchor: end; dominant-baseline: central }
.grid { stroke: var(--rule) }
.gaps { stroke: var(--bad); stroke-width: 2 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round }
polygon { fill: currentColor; opacity: .2 }
circle { fill: currentColor }
.layers { width: 100%; border-collapse: collapse; font-size: 12px }
.layers th, .layers td { padding: 1px 6px; font-weight: 400; text-align: left }
.layers thead { color: var(--soft) }
.layers tbody th { font-family: ui-monospace, monospace }
.layers tbody tr:hover { background: var(--page) }
.layers .mean { width: 9%; white-space: nowrap }
.strip { width: 27% }
.strip svg { height: 16px; background: var(--page) }
.strip path { stroke: currentColor; stroke-width: 2; shape-rendering: crispEdges }
.s1, .s2, .s3, .s4, .s5 { color: var(--heat) }
.s1 { opacity: .1 } .s2 { opacity: .23 } .s3 { opacity: .42 } .s4 { opacity: .68 }
summary { margin-top: 8px; cursor: pointer }
.settings { columns: 2 420px; column-gap: 32px }
.settings div { display: grid; grid-template-columns: 6fr 7fr; gap: 12px; padding: 2px 0; break-inside: avoid }
@media (max-width: 760px) {
  .charts { grid-template-columns: 1fr }
  .wide .plot { height: 200px }
  .strip { width: 18% }
}
@media (max-width: 520px) {
  body { padding: 16px 10px }
  .steps text:nth-child(even) { display: none }
  .layers tr { display: grid; grid-template-columns: 1fr 6.5em 1fr 6.5em; align-items: center }
  .layers th:first-child { grid-column: 1 / -1; padding-top: 6px }
  .layers .mean, .strip { width: auto }
  .settings div { grid-template-columns: 1fr; gap: 0 }
}
</style>
)";

const Trace* find(const Traces& traces, std::string_view field) {
  const auto found = traces.find(field);
  return found == traces.end() ? nullptr : &found->second;
}

std::string_view badge(RunState state) {
  switch (state) {
    case RunState::Running:
      return R"(<span class="state first">In progress</span>)";
    case RunState::Stopped:
      return R"(<span class="state second">Stopped</span>)";
    case RunState::Failed:
      return R"(<span class="state bad">Failed</span>)";
    case RunState::Finished:
      break;
  }
  return R"(<span class="state good">Finished</span>)";
}

std::string term(std::string_view name, std::string_view value) {
  return fmt::format("<div><dt>{}</dt><dd>{}</dd></div>\n", escaped(name), escaped(value));
}

/// The median of the points, which a slow start does not move.
double typical(const Trace& trace) {
  std::vector<double> means;
  for (const Trace::Point& point : trace.points()) means.push_back(point.mean);
  std::ranges::sort(means);
  return means[means.size() / 2];
}

std::string key_figures(const Page& page) {
  std::string html = term("Steps", fmt::format("{} of {}", grouped(page.step), grouped(page.run.total_steps)));
  if (const Trace* skipped = find(page.traces, "skipped"); skipped != nullptr && skipped->overall().high > 0) {
    const Trace::Point all = skipped->overall();
    html += term("Skipped", grouped(std::llround(all.mean * static_cast<double>(all.count))));
  }
  const auto add_last = [&](std::string_view name, std::string_view field, Notation notation) {
    if (const Trace* trace = find(page.traces, field)) html += term(name, shown(trace->last(), notation));
  };
  add_last("Last training loss", "loss", Notation::Plain);
  add_last("Validation loss", "eval_loss", Notation::Plain);
  add_last("Accuracy", "eval_accuracy", Notation::Percent);
  add_last("Reward accuracy", "eval_rewards/accuracies", Notation::Percent);
  if (const Trace* speed = find(page.traces, "tokens_per_second"))
    html += term(fmt::format("Typical {}/s", page.run.unit), shown(typical(*speed), Notation::Plain, 3));
  if (const Trace* memory = find(page.traces, "memory_bytes"))
    html += term("Peak memory", shown(memory->overall().high, Notation::Bytes, 3));
  return fmt::format("<dl class=\"figures\">\n{}</dl>\n", html);
}

/// From the start, unless the run began in another folder and its first part would be a long blank.
StepRange steps_of(const Page& page) {
  std::int64_t first = page.step;
  for (const auto& [field, trace] : page.traces) first = std::min(first, trace.points().front().step);
  const bool began_late = first < page.step && first > page.step / 2;
  return {.first = began_late ? first : 0, .last = page.step};
}

/// Leaves out the curves that have no trace, and the charts that have no curve.
std::string grid_of(std::vector<Chart> charts, StepRange steps) {
  std::string html;
  for (Chart& chart : charts) {
    std::erase_if(chart.curves, [](const Curve& curve) { return curve.trace == nullptr; });
    if (!chart.curves.empty()) html += figure(chart, steps);
  }
  return html.empty() ? "" : fmt::format("<div class=\"charts\">\n{}</div>\n", html);
}

std::string training_section(const Page& page) {
  if (page.traces.empty()) return "<p>No step has been logged.</p>\n";
  const auto trace = [&](std::string_view field) { return find(page.traces, field); };
  const Trace* scale = trace("loss_scale");
  if (scale != nullptr && scale->overall().low == scale->overall().high) scale = nullptr;
  return grid_of(
      {{.title = "Loss",
        .curves = {{"training", trace("loss")}, {"validation", trace("eval_loss"), true}},
        .range = Range::Fitted,
        .wide = true},
       {.title = "Validation accuracy",
        .curves = {{.trace = trace("eval_accuracy"), .second_colour = true}},
        .notation = Notation::Percent,
        .range = Range::Fitted},
       {.title = "Reward accuracy",
        .curves = {{"training", trace("rewards/accuracies")}, {"validation", trace("eval_rewards/accuracies"), true}},
        .notation = Notation::Percent},
       {.title = "Rewards",
        .curves = {{"chosen", trace("rewards/chosen")}, {"rejected", trace("rewards/rejected"), true}},
        .range = Range::Fitted},
       {.title = "Learning rate", .curves = {{.trace = trace("learning_rate")}}},
       {.title = "Gradient norm, before clipping", .curves = {{.trace = trace("grad_norm")}}, .range = Range::Fitted},
       {.title = fmt::format("Speed, in {} per second", page.run.unit),
        .curves = {{.trace = trace("tokens_per_second")}}},
       {.title = "Peak memory of tensors", .curves = {{.trace = trace("memory_bytes")}}, .notation = Notation::Bytes},
       {.title = "Loss scale", .curves = {{.trace = scale}}, .range = Range::Fitted}},
      steps_of(page));
}

std::string fp8_section(const Page& page) {
  const std::string table = layer_table(page.layers);
  if (table.empty()) return "";
  const auto chart = [&](const char* title, std::string_view field) {
    return Chart{.title = title, .curves = {{.trace = find(page.traces, field)}}, .notation = Notation::Percent};
  };
  return "<h2>FP8</h2>\n<p>Of the activations and gradients that were cast to FP8, the shares that became zero "
         "(underflow) and that were clamped (saturation). Some underflow is normal: it takes the smallest "
         "values.</p>\n" +
         grid_of(
             {chart("Underflow in all layers", "fp8_underflow"), chart("Saturation in all layers", "fp8_saturation")},
             steps_of(page)) +
         table;
}

std::string settings_section(const RunDescription& run) {
  std::string html = "<h2>Settings</h2>\n<p>All of them are in resolved_config.yaml.</p>\n<dl class=\"settings\">\n";
  for (const auto& [name, value] : run.settings) html += term(name, value);
  return html + "</dl>\n";
}

}  // namespace

std::string to_html(const Page& page) {
  std::string html = fmt::format("{0}<title>{1} - fp8train</title>\n<h1>{1} {2}</h1>\n<p>{3}</p>\n", kHead,
                                 escaped(page.run.title), badge(page.state), escaped(page.run.subtitle));
  html += key_figures(page);
  for (const std::string& notice : page.notices) html += fmt::format("<p class=\"notice\">{}</p>\n", escaped(notice));
  return html + training_section(page) + fp8_section(page) + settings_section(page.run) + "</html>\n";
}

bool is_page(std::string_view text) { return text.find(" - fp8train</title>\n") != std::string_view::npos; }

}  // namespace fp8train::report
