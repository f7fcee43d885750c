#include "report/run_report.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/check.hpp"
#include "io/files.hpp"
#include "io/json.hpp"

namespace fp8train::report {
namespace {

constexpr const char* kLayersFile = "fp8_layers.json";
constexpr const char* kEventsFolder = "runs";
constexpr std::string_view kWithoutEvents = "the run goes on without TensorBoard's events";

/// The tags of Hugging Face's trainer, so that its runs and ours share their plots.
std::string tag_of(std::string_view field) {
  constexpr std::string_view kEvaluation = "eval_";
  if (field == "num_tokens") return "train/num_input_tokens_seen";
  if (field == "tokens_per_second") return "train/train_tokens_per_second";
  if (field.starts_with(kEvaluation)) return fmt::format("eval/{}", field.substr(kEvaluation.size()));
  return fmt::format("train/{}", field);
}

double number_of(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  return value.is_number() ? value.get<double>() : std::numeric_limits<double>::quiet_NaN();
}

struct MetricsLine {
  std::int64_t step = 0;
  std::vector<Scalar> fields;
};

/// Adds a line to the traces, and returns it.
MetricsLine trace_line(std::string_view text, const std::string& file, Traces& traces) {
  const Json json = parse_json(text, file);
  MetricsLine line = {.step = JsonFields(json, file).get<std::int64_t>("step")};
  for (const auto& [field, value] : json.items()) {
    if (field == "step") continue;
    line.fields.push_back({.tag = field, .value = number_of(value)});
    traces[field].add(line.step, number_of(value));
  }
  return line;
}

}  // namespace

RunReport::RunReport(ReportOptions options)
    : options_(std::move(options)),
      step_(options_.step),
      layers_(options_.fp8_layers, options_.run.total_steps),
      watch_(options_.fp8_layers, options_.fp8) {
  if (options_.continues_folder) read_earlier_steps();
  attempt(kWithoutEvents,
          [&] { events_.emplace(options_.folder / kEventsFolder, options_.continues_folder ? step_ : 0); });
  for (const char* name : {kPageFile, kLayersFile}) AtomicFile::remove_leftovers(options_.folder / name);
  write(RunState::Running);
}

void RunReport::read_earlier_steps() {
  attempt("the report lacks some earlier steps", [&] {
    const std::string file = options_.metrics_file.string();
    const std::string text = is_file(file) ? read_file(file) : "";
    for (std::size_t begin = 0, end = 0; (end = text.find('\n', begin)) != std::string::npos; begin = end + 1)
      trace_line(std::string_view(text).substr(begin, end - begin), file, traces_);
  });
  attempt("the report lacks the layers' earlier steps", [&] {
    const std::filesystem::path file = options_.folder / kLayersFile;
    if (is_file(file)) layers_.restore(read_file(file), file.string(), step_);
  });
}

void RunReport::add_metrics(std::string_view line) {
  auto [step, scalars] = trace_line(line, options_.metrics_file.string(), traces_);
  for (Scalar& scalar : scalars) scalar.tag = tag_of(scalar.tag);
  emit(step, scalars);
}

void RunReport::add_step(const StepReport& step) {
  step_ = step.step;
  if (layers_.layers().empty()) return;
  warn_of_fp8(watch_.observe(step));
  if (!layers_.add(step) || layers_.windows().back().applied_steps == 0) return;
  std::vector<Scalar> scalars;
  for (std::size_t i = 0; i < layers_.layers().size(); ++i) {
    const CastLosses& means = layers_.windows().back().layers[i];
    scalars.push_back({.tag = "fp8_saturation/" + layers_.layers()[i], .value = means.saturation});
    scalars.push_back({.tag = "fp8_underflow/" + layers_.layers()[i], .value = means.underflow});
  }
  emit(step_, scalars);
}

void RunReport::write(RunState state, std::string_view cause) {
  if (state != RunState::Running) warn_of_fp8(watch_.flush());
  if (!cause.empty()) notices_.emplace_back(cause);
  attempt("the run goes on without saving the layers' figures", [&] {
    const std::filesystem::path file = options_.folder / kLayersFile;
    layers_.layers().empty() ? remove_file(file) : write_file(file, layers_.to_json());
  });
  attempt("the run goes on without an up-to-date report", [&] {
    const Page page = {
        .run = options_.run, .state = state, .step = step_, .traces = traces_, .layers = layers_, .notices = notices_};
    write_file(options_.folder / kPageFile, to_html(page));
  });
}

void RunReport::emit(std::int64_t step, const std::vector<Scalar>& scalars) {
  // Readers stop at a truncated record, so nothing after one would be seen.
  if (events_ && !attempt(kWithoutEvents, [&] { events_->add(step, scalars); })) events_.reset();
}

void RunReport::warn_of_fp8(const std::optional<std::string>& warning) {
  if (warning) options_.on_warning(notices_.emplace_back(*warning));
}

bool RunReport::attempt(std::string_view consequence, const std::function<void()>& work) try {
  work();
  return true;
} catch (const std::exception& error) {
  if (std::ranges::count(warned_consequences_, consequence) == 0)
    options_.on_warning(fmt::format("{}; {}", error.what(), warned_consequences_.emplace_back(consequence)));
  return false;
}

}  // namespace fp8train::report
