#include "trainer/output_dir.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "hub/export.hpp"
#include "hub/export_folder.hpp"
#include "hub/hub.hpp"
#include "io/files.hpp"
#include "io/staged_folder.hpp"
#include "report/page.hpp"
#include "trainer/checkpoints.hpp"
#include "trainer/data_files.hpp"
#include "trainer/format.hpp"
#include "trainer/run_log.hpp"

namespace fp8train::trainer {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMetricsFile = "metrics.jsonl";
constexpr std::string_view kSummaryFile = "summary.json";
constexpr std::string_view kResolvedConfigFile = "resolved_config.yaml";
constexpr std::array kWeightFiles = {kWeightsFile, kWeightsIndexFile, kPickledWeightsFile, kPickledWeightsIndexFile,
                                     kAdapterWeightsFile};
/// More than any summary has.
constexpr std::int64_t kMaxReportBytes = 16 << 20;

/// A file that every run replaces, under a name that a user may have chosen too.
struct ReportFile {
  std::string_view name;
  bool (*is_ours)(std::string_view start);
};

constexpr std::array kReportFiles = {
    ReportFile{kMetricsFile, is_metrics_log},
    ReportFile{kSummaryFile, [](std::string_view text) { return read_summary(text).has_value(); }},
    ReportFile{kResolvedConfigFile,
               [](std::string_view text) { return text.starts_with("# Every setting of the run"); }},
    ReportFile{report::kPageFile, report::is_page}};

bool takes_weights_from(const fs::path& folder, const RunConfig& config) {
  return config.task.is_language_model && !config.from_scratch && is_same_file(config.model_name_or_path, folder);
}

FoundCheckpoint inspect_checkpoint(const fs::path& checkpoint, const fs::path& output_dir) {
  using enum FoundCheckpoint::Condition;
  FoundCheckpoint found = {.folder = checkpoint};
  try {
    found.run = read_saved_run(checkpoint);
    found.began_from_output_dir = takes_weights_from(output_dir, config::saved_config(found.run.identity.config));
  } catch (const DamagedCheckpointError& error) {
    found.condition = Damaged;
    found.problem = error.what();
  } catch (const InputError& error) {
    found.condition = is_checkpoint(checkpoint) ? Unusable : Foreign;
    found.problem = error.what();
  }
  return found;
}

}  // namespace

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored);
}

bool holds_model(const fs::path& folder) {
  std::error_code ignored;
  return std::any_of(kWeightFiles.begin(), kWeightFiles.end(),
                     [&](std::string_view name) { return fs::exists(folder / name, ignored); });
}

std::optional<std::int64_t> free_bytes(const fs::path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error || space.capacity == 0) return std::nullopt;
  return static_cast<std::int64_t>(std::min<std::uintmax_t>(space.available, INT64_MAX));
}

OutputDir::OutputDir(const RunConfig& config)
    : where_(config.where("output_dir")), path_(fs::absolute(config.output_dir)) {
  try {
    lock_.emplace(path());
  } catch (const InputError& refusal) {
    fail<InputError>("{}: {}", where_, refusal.what());
  }
  clear_staging_leftovers(path());
  finish_interrupted_export(path());
  refuse_other_files(config);
}

fs::path OutputDir::metrics_file() const { return path() / kMetricsFile; }

void OutputDir::refuse_other_files(const RunConfig& config) const {
  std::vector<fs::path> replaced = files_replaced_by_export(path());
  for (const std::string_view name : {kMetricsFile, kSummaryFile, kResolvedConfigFile})
    replaced.push_back(path() / name);
  for (const fs::path& file : replaced) {
    if (std::error_code ignored; fs::is_directory(file, ignored))
      fail<InputError>("{}: {} is a folder, where the run must write a file", where_, file.string());
    if (!is_data_file(config, file)) continue;
    if (is_file(file))
      fail<InputError>("{}: the run would replace its own data, {}; rename that file or choose another folder", where_,
                       file.string());
    fail<InputError>("{}: the run writes {}, and would take that for data when it resumes; choose another folder",
                     where_, file.string());
  }
  for (const auto& [name, is_ours] : kReportFiles) {
    if (const fs::path file = path() / name; is_file(file) && !is_ours(read_start(file, kMaxReportBytes)))
      fail<InputError>("{}: the run would replace {}, which fp8train did not write; rename it or choose another folder",
                       where_, file.string());
  }
}

FolderState OutputDir::read_state(const RunConfig& config) const {
  FolderState state = {
      .path = path(), .holds_model = holds_model(path()), .holds_source_model = takes_weights_from(path(), config)};
  for (const NumberedFolder& folder : list_checkpoints(path()))
    state.checkpoints.push_back(inspect_checkpoint(folder.path, path()));
  if (const Resume& resume = config.resume_from_checkpoint; resume.enabled && resume.path) {
    state.named = inspect_checkpoint(*resume.path, path());
    state.named->is_in_output_dir = is_same_file(*resume.path / "..", path());
  }
  if (state.holds_model && is_file(path() / kSummaryFile))
    state.finished = read_summary(read_start(path() / kSummaryFile, kMaxReportBytes));
  if (const std::vector<fs::path> files = files_replaced_by_export(path()); !files.empty())
    state.model_file = files.front();
  return state;
}

void OutputDir::require_room(std::int64_t bytes) const {
  if (const std::optional<std::int64_t> room = free_bytes(path()); room && *room < bytes)
    fail<InputError>("{}: the result needs {}, but the disk of {} has {} free", where_, byte_size(bytes),
                     path().string(), byte_size(*room));
}

void OutputDir::begin(const RunConfig& resolved) const {
  remove_file(path() / kSummaryFile);
  for (const ReportFile& report : kReportFiles) AtomicFile::remove_leftovers(path() / report.name);
  write_file(path() / kResolvedConfigFile, config::to_yaml(resolved));
}

void OutputDir::write_summary(std::string_view text) const { write_file(path() / kSummaryFile, text); }

}  // namespace fp8train::trainer
