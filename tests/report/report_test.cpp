#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <set>

#include "io/files.hpp"
#include "report/figures.hpp"
#include "report/run_report.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::report {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<std::int64_t>;

/// Splits a protobuf message into its fields' numbers and bytes. A varint's value is given in decimal.
std::multimap<std::uint64_t, std::string> decode(std::string_view bytes) {
  const auto varint = [&] {
    std::uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = static_cast<unsigned char>(bytes.at(0));
      bytes.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
  };
  std::multimap<std::uint64_t, std::string> fields;
  while (!bytes.empty()) {
    const std::uint64_t key = varint();
    if (key % 8 == 0) {
      fields.emplace(key / 8, std::to_string(varint()));
      continue;
    }
    const std::size_t size = key % 8 == 1 ? 8 : key % 8 == 5 ? 4 : varint();
    fields.emplace(key / 8, bytes.substr(0, size));
    bytes = bytes.substr(size);
  }
  return fields;
}

template <class Number>
Number load(std::string_view bytes) {
  REQUIRE(bytes.size() >= sizeof(Number));
  Number number{};
  bytes.copy(reinterpret_cast<char*>(&number), sizeof(Number));
  return number;
}

struct Series {
  Steps steps;
  std::vector<float> values;
};

/// By tag, as TensorBoard's event accumulator reads a folder: the files in the order of their names, each up to a
/// truncated record, and a session's start drops the steps from its own on.
std::map<std::string, Series> read_events(const fs::path& folder) {
  std::map<std::string, Series> scalars;
  for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    const std::string content = read_file(file);
    for (std::string_view rest = content; rest.size() >= 12;) {
      const auto size = load<std::uint64_t>(rest);
      REQUIRE(load<std::uint32_t>(rest.substr(8)) == masked_crc(rest.substr(0, 8)));
      if (rest.size() < 16 + size) break;
      REQUIRE(load<std::uint32_t>(rest.substr(12 + size)) == masked_crc(rest.substr(12, size)));
      const auto event = decode(rest.substr(12, size));
      rest.remove_prefix(16 + size);
      if (event.contains(7) && decode(event.find(7)->second).find(1)->second == "1") {
        const std::int64_t first = std::stoll(event.find(2)->second);
        for (auto& [tag, series] : scalars) {
          std::erase_if(series.steps, [&](std::int64_t step) { return step >= first; });
          series.values.resize(series.steps.size());
        }
      }
      if (!event.contains(5)) continue;
      for (const auto& [number, bytes] : decode(event.find(5)->second)) {
        const auto value = decode(bytes);
        Series& series = scalars[value.find(1)->second];
        series.steps.push_back(std::stoll(event.find(2)->second));
        series.values.push_back(load<float>(value.find(2)->second));
      }
    }
  }
  return scalars;
}

/// An output folder. Layer "a" loses a thousandth for each step so far.
struct Folder : test::TempDir {
  RunReport open(std::int64_t step, std::int64_t total_steps = 6) {
    return RunReport({.folder = path(),
                      .metrics_file = path() / "metrics.jsonl",
                      .step = step,
                      .continues_folder = step > 0,
                      .run = {.total_steps = total_steps},
                      .fp8_layers = {"a"},
                      .on_warning = [this](const std::string& message) { warnings.push_back(message); }});
  }

  static void train(RunReport& report, int first, int last) {
    for (int step = first; step <= last; ++step) {
      report.add_metrics(fmt::format(R"({{"step": {0}, "loss": {0}.5}})", step));
      report.add_step({.step = step, .layer_losses = {{.underflow = step / 1000.0}}});
    }
    report.write(RunState::Running);
  }

  std::string page() const { return read_file(path() / "report.html"); }

  std::vector<std::string> warnings;
};

std::string page_of(const Traces& traces, const LayerHistory& layers, std::int64_t steps) {
  return to_html(
      {.run = {.total_steps = steps}, .state = RunState::Finished, .step = steps, .traces = traces, .layers = layers});
}

TEST_CASE("records carry the masked CRC-32C") {
  constexpr std::uint32_t kCheckValue = 0xe3069283;
  CHECK(masked_crc("123456789") == ((kCheckValue >> 15) | (kCheckValue << 17)) + 0xa282ead8);
}

TEST_CASE("events have the tags of Hugging Face's trainer") {
  Folder folder;
  RunReport report = folder.open(0);
  report.add_metrics(R"({"step": 300, "loss": 2.5, "grad_norm": null, "skipped": true, "num_tokens": 7})");
  report.add_metrics(R"({"step": 300, "eval_loss": 3, "eval_accuracy": 0.75})");
  auto events = read_events(folder.path() / "runs");
  CHECK(events.size() == 6);
  CHECK(std::isnan(events["train/grad_norm"].values.at(0)));
  for (const auto& [tag, value] : std::map<std::string, float>{{"train/loss", 2.5F},
                                                               {"train/skipped", 1},
                                                               {"train/num_input_tokens_seen", 7},
                                                               {"eval/loss", 3},
                                                               {"eval/accuracy", 0.75F}}) {
    CHECK(events[tag].steps == Steps{300});
    CHECK(events[tag].values == std::vector{value});
  }
  report.write(RunState::Finished);
  CHECK_THAT(folder.page(), mentions("<dt>Accuracy</dt><dd>75%") && mentions("<dt>Skipped</dt><dd>1<"));
}

TEST_CASE("a resumed run has each step once and a new run only its own") {
  Folder folder;
  const fs::path runs = folder.path() / "runs";
  RunReport killed = folder.open(0);
  Folder::train(killed, 1, 5);
  const fs::path first_file = fs::directory_iterator(runs)->path();
  const std::string half_a_record = read_file(first_file).substr(0, 20);
  std::ofstream(first_file, std::ios::app) << half_a_record;
  const std::string before = read_file(first_file);
  const int checkpoint = GENERATE(2, 5);
  folder.write("metrics.jsonl", "{\"step\": 1, \"loss\": 1.5}\n");

  RunReport resumed = folder.open(checkpoint);
  Folder::train(resumed, checkpoint + 1, 6);
  for (const char* tag : {"train/loss", "fp8_underflow/a", "fp8_saturation/a"})
    CHECK(read_events(runs)[tag].steps == Steps{1, 2, 3, 4, 5, 6});
  CHECK(read_file(first_file) == before);
  CHECK_THAT(folder.page(), mentions("step 1: 1.5") && mentions("step 6: 6.5"));
  CHECK_THAT(folder.page(), mentions("Steps 1 to 6") && mentions(">0.35%<"));

  const fs::path foreign = folder.write("runs/events.out.tfevents.1700000000.host", "");
  RunReport fresh = folder.open(0);
  Folder::train(fresh, 1, 1);
  CHECK(read_events(runs)["train/loss"].steps == Steps{1});
  CHECK_THAT(folder.page(), mentions("Steps 1 to 1") && !mentions("step 6"));
  CHECK(is_file(foreign));
  CHECK(folder.warnings.empty());
}

TEST_CASE("a layer's figure is its mean over a window even across a resume") {
  Folder folder;
  RunReport stopped = folder.open(0, 400);
  Folder::train(stopped, 1, 6);
  RunReport resumed = folder.open(6, 400);
  Folder::train(resumed, 7, 9);
  const Series underflow = read_events(folder.path() / "runs")["fp8_underflow/a"];
  REQUIRE(underflow.steps == Steps{4, 8});
  CHECK(underflow.values[1] == Approx(0.0065));
}

TEST_CASE("a file that cannot be read or written costs one warning") {
  const auto [name, content] = GENERATE(table<std::string, std::string>(
      {{"runs", ""},
       {"report.html/file", ""},
       {"fp8_layers.json/file", ""},
       {"metrics.jsonl", "{\n"},
       {"fp8_layers.json", "{"},
       {"fp8_layers.json", R"({"layers": ["b"], "windows": []})"},
       {"fp8_layers.json", R"({"layers": ["a"], "windows": [{"first_step": 1, "last_step": 1, "applied_steps": 1,
                               "saturation": [0], "underflow": []}]})"}}));
  Folder folder;
  folder.write(name, content);
  RunReport report = folder.open(1);
  Folder::train(report, 2, 3);
  REQUIRE(folder.warnings.size() == 1);
  CHECK_THAT(folder.warnings[0], mentions(name.substr(0, name.find('/'))));
  if (!name.starts_with("report.html")) CHECK_THAT(folder.page(), mentions("step 3: 3.5"));
}

TEST_CASE("users' text stays text") {
  const std::string text = "<script>\"'&{}\x1b\xff é";
  LayerHistory layers({text}, 1);
  layers.add({.step = 1, .layer_losses = {{}}});
  Traces traces;
  traces["tokens_per_second"].add(1, 1);
  const std::string html = to_html({.run = {.title = text, .subtitle = text, .unit = text, .settings = {{text, text}}},
                                    .state = RunState::Failed,
                                    .step = 1,
                                    .traces = traces,
                                    .layers = layers,
                                    .notices = std::span(&text, 1)});
  CHECK_THAT(html, mentions("<th>&#60;script&#62;&#34;&#39;&#38;{}&#xfffd;&#xfffd; é</th>"));
  for (const char* part : {"<script", "\x1b", "\xff", "://"}) CHECK_THAT(html, !mentions(part));
}

TEST_CASE("any one or two values give a chart of finite coordinates") {
  const double infinity = std::numeric_limits<double>::infinity();
  const std::vector<double> values = {0, -3, 1, 1 + 1e-15, 5e-324, 1e-30, 1.7e308, -1.7e308, infinity, std::nan("")};
  for (const Range range : {Range::FromZero, Range::Fitted}) {
    for (const double first : values) {
      Trace one;
      one.add(1, first);
      for (const double second : values) {
        Trace two = one;
        two.add(2, second);
        const std::string html = figure({.curves = {{.trace = &one}}, .range = range}, {1, 1}) +
                                 figure({.curves = {{.trace = &two}}, .range = range}, {0, 2});
        CAPTURE(first, second);
        CHECK_THAT(html, !mentions("nan") && !mentions("inf"));
        CHECK((html.find("not finite") == std::string::npos) == (std::isfinite(first) && std::isfinite(second)));
        CHECK(html.size() < 4000);
      }
    }
  }
}

TEST_CASE("a chart places its labels and dots in percent so that they keep their size on a narrow screen") {
  Trace trace;
  trace.add(1, 2);
  trace.add(4, 10);
  CHECK_THAT(figure({.curves = {{.trace = &trace}}}, {0, 4}), mentions(R"(<circle cx="25.00%" cy="80.0%")") &&
                                                                  mentions(R"(points="25.00,80.0 100.00,0.0 ")") &&
                                                                  mentions(R"(y="80.0%">2</text>)"));
}

TEST_CASE("a long run of a deep model keeps its spikes on a small page") {
  constexpr int kSteps = 100'000;
  Trace trace;
  for (int step = 1; step <= kSteps; ++step) trace.add(step, step == 777 ? 50 : step == 999 ? std::nan("") : step % 2);
  CHECK(trace.points().size() <= Trace::kMaxPoints);
  CHECK(trace.overall().high == 50);
  CHECK(trace.overall().gaps == 1);
  CHECK(trace.points().back().mean == Approx(0.5));
  CHECK(trace.points().back().step == kSteps);
  Traces traces;
  for (const char* field : {"loss", "eval_loss", "learning_rate", "grad_norm", "tokens_per_second", "memory_bytes",
                            "loss_scale", "fp8_saturation", "fp8_underflow"})
    traces[field] = trace;

  std::vector<std::string> names(560, "model.layers.79.self_attn.q_proj");
  names[500] = "worst";
  LayerHistory layers(names, kSteps);
  for (int step = 1000; step <= kSteps; step += 1000) {
    StepReport report = {.step = step, .layer_losses = std::vector(names.size(), CastLosses{})};
    if (step % 2000 == 0) std::ranges::fill(report.layer_losses, CastLosses{0.01, 0.01});
    report.layer_losses[500].underflow = 0.5;
    layers.add(report);
  }
  const std::string html = page_of(traces, layers, kSteps);
  CHECK(html.size() < 400'000);
  CHECK(html.find("worst") < html.find("<details>"));
}

}  // namespace
}  // namespace fp8train::report
