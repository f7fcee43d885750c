#include "trainer/progress.hpp"

#include "core/check.hpp"
#include "engine/checkpoint/attachments.hpp"
#include "io/json.hpp"

namespace fp8train::job {
namespace {

constexpr const char* kStateFile = "trainer_state.json";
constexpr const char* kConfigFile = "resolved_config.yaml";
constexpr std::int64_t kVersion = 1;

std::int64_t count_in(const JsonFields& fields, std::string_view key) {
  const auto count = fields.get<std::int64_t>(key);
  if (count < 0) fields.reject(key, "must not be negative");
  return count;
}

}  // namespace

Attachments to_attachments(const SavedRun& run) {
  const Json state = {{"version", kVersion},
                      {"step", run.progress.step},
                      {"skipped_steps", run.progress.skipped_steps},
                      {"num_tokens", run.progress.num_tokens},
                      {"train_seconds", run.progress.seconds},
                      {"date", run.identity.date},
                      {"commit", run.identity.commit},
                      {"data_rules", run.identity.data_rules},
                      {"model_config", parse_json(run.identity.model_keys, kStateFile)},
                      {"data_fingerprint", run.identity.data_fingerprint},
                      {"global_batch_size", run.identity.global_batch_size}};
  return {{kStateFile, state.dump(2) + '\n'}, {kConfigFile, run.identity.config}};
}

SavedRun read_saved_run(const std::filesystem::path& checkpoint) {
  const Attachments attachments = read_attachments(checkpoint);
  for (const char* name : {kStateFile, kConfigFile}) {
    if (!attachments.contains(name))
      fail<InputError>("{} has no {}, so another program saved it", checkpoint.string(), name);
  }
  const std::string where = checkpoint / kStateFile;
  const Json json = parse_json(attachments.at(kStateFile), where);
  const JsonFields state(json, where);
  if (const auto version = state.get<std::int64_t>("version"); version != kVersion)
    fail<InputError>("{} has version {}, but this fp8train reads {}; use a newer one", where, version, kVersion);
  return {.identity = {.config = attachments.at(kConfigFile),
                       .model_keys = state.object("model_config").json().dump(),
                       .data_fingerprint = state.get<std::string>("data_fingerprint"),
                       .global_batch_size = count_in(state, "global_batch_size"),
                       .date = state.get<std::string>("date"),
                       .commit = state.get_or<std::string>("commit", ""),
                       .data_rules = state.get_or<std::int64_t>("data_rules", 1)},
          .progress = {.step = count_in(state, "step"),
                       .skipped_steps = count_in(state, "skipped_steps"),
                       .num_tokens = count_in(state, "num_tokens"),
                       .seconds = state.get<double>("train_seconds")}};
}

}  // namespace fp8train::job
