#include "trainer/run_log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "config/keys.hpp"
#include "core/check.hpp"
#include "fp8train/error.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "report/figures.hpp"
#include "trainer/format.hpp"
#include "trainer/task.hpp"

namespace fp8train::trainer {
namespace {

using Object = nlohmann::ordered_json;

Object object_of(const ExampleCounts& counts) {
  return {{"read", counts.read}, {"used", counts.used}, {"dropped", counts.dropped}, {"truncated", counts.truncated}};
}

Object object_of(const EvaluationResult& result) {
  Object object = {{"eval_loss", result.loss}};
  for (const auto& [name, value] : result.metrics) object["eval_" + name] = value;
  return object;
}

std::string metrics_line(const StepRecord& record) {
  const StepReport& report = record.report;
  Object line = {{"step", report.step},
                 {"epoch", record.epoch},
                 {"loss", report.loss},
                 {"grad_norm", report.grad_norm},
                 {"learning_rate", report.learning_rate},
                 {"loss_scale", report.loss_scale},
                 {"skipped", report.skipped},
                 {"num_tokens", record.num_tokens},
                 {"tokens_per_second", record.tokens_per_second},
                 {"memory_bytes", record.memory_bytes},
                 {"fp8_saturation", report.fp8_saturation},
                 {"fp8_underflow", report.fp8_underflow}};
  for (const auto& [name, value] : record.metrics) line[name] = value;
  return line.dump();
}

std::string metrics_line(std::int64_t step, const EvaluationResult& result) {
  Object line = {{"step", step}};
  line.update(object_of(result));
  return line.dump();
}

struct LoggedStep {
  std::int64_t step = 0;
  bool is_evaluation = false;
};

/// Nothing for a line that metrics_line() cannot have given, such as a truncated one.
std::optional<LoggedStep> read_metrics_line(std::string_view line) try {
  const Json json = parse_json(line, "");
  const JsonFields fields(json, "");
  return LoggedStep{.step = fields.get<std::int64_t>("step"), .is_evaluation = json.contains("eval_loss")};
} catch (const InputError&) {
  return std::nullopt;
}

std::string cannot_write(const std::filesystem::path& file) {
  const std::string reason = std::generic_category().message(errno);
  return fmt::format("cannot write {}: {}", file.string(), reason);
}

constexpr auto kMainKeys = std::to_array<std::string_view>(
    {"task", "seed", "per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate", "lr_scheduler_type",
     "precision", "fp8.opt_level", "fp8.recipe", "fp8.exclude"});

/// A path may end in a slash or a dot.
std::string last_part(const std::filesystem::path& folder) {
  return (folder / "").lexically_normal().parent_path().filename().string();
}

}  // namespace

bool is_metrics_log(std::string_view start) {
  const std::string_view line = start.substr(0, start.find('\n'));
  if (start.empty() || start.front() == '\0') return true;  // A power cut can leave zeros.
  if (!line.starts_with(R"({"step":)")) return false;
  if (!read_metrics_line(line)) return line.size() == start.size();
  const Json fields = parse_json(line, "");
  if (fields.contains("fp8_underflow")) return true;
  for (const auto& [name, value] : fields.items()) {
    if (name != "step" && name != "eval_loss" && name != "eval_accuracy" && !name.starts_with("eval_rewards/"))
      return false;
  }
  return fields.contains("eval_loss");
}

std::string summary_json(const RunConfig& config, const RunSummary& summary) {
  const bool is_fp8 = config.engine.precision == Precision::FP8;
  Object object = {{"device", summary.device},
                   {"world_size", summary.world_size},
                   {"precision", config::value_of(config, "precision")},
                   {"opt_level", is_fp8 ? config::value_of(config, "fp8.opt_level") : "O0"},
                   {"zero_stage", config.engine.zero_stage},
                   {"steps", summary.progress.step},
                   {"skipped_steps", summary.progress.skipped_steps},
                   {"num_tokens", summary.progress.num_tokens},
                   {"train_seconds", summary.progress.seconds},
                   {"parameters", summary.model.parameters},
                   {"state_bytes", summary.model.state_bytes},
                   {"peak_memory_bytes", summary.peak_memory_bytes},
                   {"sent_bytes_per_step", summary.sent_bytes_per_step},
                   {"examples", object_of(summary.data.training)}};
  if (config.early_stopping_patience) object["stopped_early"] = summary.progress.stopped_early;
  if (config.load_best_model_at_end) object["best_step"] = summary.model_step;
  if (summary.data.validation) object["validation_examples"] = object_of(*summary.data.validation);
  if (const auto share = summary.data.packing_efficiency) object["packing_efficiency"] = *share;
  if (summary.evaluation) object.update(object_of(*summary.evaluation));
  object["fp8_layers"] = summary.model.fp8_layers;
  object["other_layers"] = summary.model.other_layers;
  return object.dump(2) + '\n';
}

std::optional<RunProgress> read_summary(std::string_view text) try {
  const Json json = parse_json(text, "");
  const JsonFields fields(json, "");
  return RunProgress{.step = fields.get<std::int64_t>("steps"),
                     .skipped_steps = fields.get<std::int64_t>("skipped_steps"),
                     .num_tokens = fields.get<std::int64_t>("num_tokens"),
                     .seconds = fields.get<double>("train_seconds"),
                     .stopped_early = fields.get_or<bool>("stopped_early", false)};
} catch (const InputError&) {
  return std::nullopt;
}

std::string to_json(const EvaluationResult& result) {
  Object object = object_of(result);
  object.update({{"perplexity", result.perplexity()}, {"examples", result.examples}, {"targets", result.targets}});
  return object.dump();
}

MetricsLog::MetricsLog(std::filesystem::path path, const KeptLines& kept,
                       std::function<void(const std::string&)> on_warning)
    : path_(std::move(path)), on_warning_(std::move(on_warning)) {
  constexpr mode_t kMode = 0666;  // Before the umask.
  if (kept.steps == 0) remove_file(path_);
  if (is_file(path_)) drop_later_lines(kept);
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, kMode);
  if (descriptor_ < 0) throw Error(cannot_write(path_));
}

MetricsLog::~MetricsLog() { ::close(descriptor_); }

void MetricsLog::drop_later_lines(const KeptLines& kept) {
  const std::string text = read_file(path_);
  std::string rest;
  for (std::size_t begin = 0, end = 0; (end = text.find('\n', begin)) != std::string::npos; begin = end + 1) {
    const std::string_view line = std::string_view(text).substr(begin, end + 1 - begin);
    const std::optional<LoggedStep> logged = read_metrics_line(line);
    if (!logged || logged->step > (logged->is_evaluation ? kept.evaluations : kept.steps)) continue;
    if (logged->is_evaluation) last_evaluated_ = logged->step;
    note_initial_loss(line);
    rest += line;
  }
  if (rest.size() < text.size()) write_file(path_, rest);
}

void MetricsLog::note_initial_loss(std::string_view line) {
  if (!line.starts_with(R"({"step":0,"eval_loss":)")) return;
  if (const Json loss = parse_json(line, path_.string())["eval_loss"]; loss.is_number())
    initial_loss_ = loss.get<double>();
}

void MetricsLog::append(const std::string& line) {
  note_initial_loss(line);
  backlog_ += line + '\n';
  note_outcome(write_backlog());
}

void MetricsLog::sync() {
  // EINVAL: the file system cannot sync.
  note_outcome(write_backlog() && (::fdatasync(descriptor_) == 0 || errno == EINVAL));
}

bool MetricsLog::write_backlog() {
  while (!backlog_.empty()) {
    const ssize_t count = ::write(descriptor_, backlog_.data(), backlog_.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) backlog_.erase(0, count);
  }
  return true;
}

void MetricsLog::note_outcome(bool succeeded) {
  if (!std::exchange(is_failing_, !succeeded) && !succeeded)
    on_warning_(cannot_write(path_) + "; the run goes on, and writes the missing lines when it can");
}

void RunLog::open_files(report::ReportOptions options, const KeptLines& kept) {
  options.on_warning = [this](const std::string& message) { observer_.on_warning(message); };
  metrics_.emplace(options.metrics_file, kept, options.on_warning);
  report_.emplace(std::move(options));
}

void RunLog::add_step(const StepRecord& record) {
  const StepReport& report = record.report;
  if (record.logged) add_line(metrics_line(record));
  if (report_) report_->add_step(report);
  if (report.skipped) observer_.on_warning(fmt::format("skipped step {}: {}", report.step, report.skip_reason));
  for (const std::string& warning : report.warnings) observer_.on_warning(warning);
  observer_.on_step(record);
}

void RunLog::add_evaluation(std::int64_t step, const EvaluationResult& result) {
  add_line(metrics_line(step, result));
  observer_.on_evaluation(step, result);
}

void RunLog::flush(report::RunState state, std::string_view cause) {
  if (metrics_) metrics_->sync();
  if (report_) report_->write(state, cause);
}

void RunLog::add_line(const std::string& line) {
  if (metrics_) metrics_->append(line);
  if (report_) report_->add_metrics(line);
}

report::RunDescription describe_run(RunConfig resolved, const RunPlan& plan, const Runtime& runtime,
                                    const ModelSummary& model) {
  report::RunDescription run = {
      .title = last_part(resolved.output_dir),
      .subtitle = fmt::format("{} parameters, {} in FP8, {} on {}", report::grouped(model.parameters),
                              counted(std::ssize(model.fp8_layers), "linear layer"),
                              counted(runtime.world_size(), "rank"), runtime.device().name()),
      .unit = std::string(resolved.task.unit),
      .total_steps = plan.total_steps};
  RunConfig defaults;
  const std::vector<config::Key> default_keys = config::all_keys(defaults);
  auto default_key = default_keys.begin();
  for (const config::Key& key : config::all_keys(resolved)) {
    const std::vector<std::string> items = key.field.write();
    const bool is_default = items == (default_key++)->field.write();
    if (key.unused_because.empty() && (!is_default || std::ranges::count(kMainKeys, key.name) > 0))
      run.settings.emplace_back(key.name, fmt::format("{}", fmt::join(items, ", ")));
  }
  return run;
}

}  // namespace fp8train::trainer
