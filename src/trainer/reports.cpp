#include "trainer/reports.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/keys.hpp"
#include "fp8train/error.hpp"
#include "io/json.hpp"

namespace fp8train::job {
namespace {

using Object = nlohmann::ordered_json;

Object object_of(const ExampleCounts& counts) {
  return {{"read", counts.read}, {"used", counts.used}, {"dropped", counts.dropped}, {"truncated", counts.truncated}};
}

Object object_of(const EvaluationResult& result) {
  Object object = {{"eval_loss", result.loss}};
  if (result.accuracy) object["eval_accuracy"] = *result.accuracy;
  return object;
}

}  // namespace

std::string metrics_line(const StepRecord& record) {
  const StepReport& report = record.report;
  return Object{{"step", report.step},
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
                {"fp8_underflow", report.fp8_underflow}}
      .dump();
}

std::string metrics_line(std::int64_t step, const EvaluationResult& result) {
  Object line = {{"step", step}};
  line.update(object_of(result));
  return line.dump();
}

std::optional<LoggedStep> read_metrics_line(std::string_view line) try {
  const Json json = parse_json(line, "");
  const JsonFields fields(json, "");
  return LoggedStep{.step = fields.get<std::int64_t>("step"), .is_evaluation = json.contains("eval_loss")};
} catch (const InputError&) {
  return std::nullopt;
}

bool is_metrics_log(std::string_view start) {
  const std::string_view line = start.substr(0, start.find('\n'));
  if (start.empty() || start.front() == '\0') return true;  // A power cut can leave zeros.
  if (!line.starts_with(R"({"step":)")) return false;
  if (!read_metrics_line(line)) return line.size() == start.size();
  const Json fields = parse_json(line, "");
  return fields.contains("fp8_underflow") ||
         (fields.contains("eval_loss") && fields.size() == 2 + fields.count("eval_accuracy"));
}

std::string summary_json(const Config& config, const RunSummary& summary) {
  const bool is_fp8 = config.engine.precision == Precision::FP8;
  Object object = {{"device", summary.device},
                   {"world_size", summary.world_size},
                   {"precision", value_of(config, "precision")},
                   {"opt_level", is_fp8 ? value_of(config, "fp8.opt_level") : "O0"},
                   {"zero_stage", config.engine.zero_stage},
                   {"steps", summary.progress.step},
                   {"skipped_steps", summary.progress.skipped_steps},
                   {"num_tokens", summary.progress.num_tokens},
                   {"train_seconds", summary.progress.seconds},
                   {"parameters", summary.model.parameters},
                   {"state_bytes", summary.model.state_bytes},
                   {"peak_memory_bytes", summary.peak_memory_bytes},
                   {"sent_bytes_per_step", summary.sent_bytes_per_step},
                   {"examples", object_of(summary.examples.training)}};
  if (summary.examples.validation) object["validation_examples"] = object_of(*summary.examples.validation);
  if (const auto share = summary.examples.packing_efficiency) object["packing_efficiency"] = *share;
  if (summary.evaluation) object.update(object_of(*summary.evaluation));
  object["fp8_layers"] = summary.model.fp8_layers;
  object["other_layers"] = summary.model.other_layers;
  return object.dump(2) + '\n';
}

std::optional<Progress> read_summary(std::string_view text) try {
  const Json json = parse_json(text, "");
  const JsonFields fields(json, "");
  return Progress{.step = fields.get<std::int64_t>("steps"),
                  .skipped_steps = fields.get<std::int64_t>("skipped_steps"),
                  .num_tokens = fields.get<std::int64_t>("num_tokens"),
                  .seconds = fields.get<double>("train_seconds")};
} catch (const InputError&) {
  return std::nullopt;
}

std::string to_json(const EvaluationResult& result) {
  Object object = object_of(result);
  object.update({{"perplexity", result.perplexity()}, {"examples", result.examples}, {"targets", result.targets}});
  return object.dump();
}

std::string to_json(const Example& example) {
  return fmt::format(R"({{"input_ids": [{}], "labels": [{}]}})", fmt::join(example.input_ids, ", "),
                     fmt::join(example.labels, ", "));
}

}  // namespace fp8train::job
