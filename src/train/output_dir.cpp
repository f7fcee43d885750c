#include "train/output_dir.hpp"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "core/check.hpp"
#include "engine/checkpoint/folder.hpp"
#include "io/file_names.hpp"
#include "io/files.hpp"
#include "models/export.hpp"
#include "models/export_folder.hpp"
#include "train/checkpoints.hpp"
#include "train/reports.hpp"
#include "train/wording.hpp"

namespace fp8train::job {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockFile = ".fp8train.lock";
constexpr const char* kUnfinishedModelFile = ".fp8train.saving";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kSummaryFile = "summary.json";
constexpr const char* kResolvedConfigFile = "resolved_config.yaml";
constexpr std::array kWeightFiles = {kWeightsFile, kWeightsIndexFile, kPickledWeightsFile, kPickledWeightsIndexFile,
                                     kAdapterWeightsFile};

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

bool holds_model(const fs::path& folder) {
  std::error_code ignored;
  return std::any_of(kWeightFiles.begin(), kWeightFiles.end(),
                     [&](std::string_view name) { return fs::exists(folder / name, ignored); });
}

OutputDir::OutputDir(const Config& config)
    : path_(fs::absolute(config.output_dir)),
      where_(config.where("output_dir")),
      may_overwrite_(config.overwrite_output_dir) {
  try {
    create();
    lock();
    clear_checkpoint_leftovers(path_);
    finish_interrupted_export(path_);
    check_contents();
  } catch (...) {
    release();
    throw;
  }
}

OutputDir::~OutputDir() { release(); }

void OutputDir::create() {
  std::error_code error;
  for (fs::path folder = path_; fs::symlink_status(folder, error).type() == fs::file_type::not_found;
       folder = folder.parent_path())
    created_.push_back(folder);
  fs::create_directories(path_, error);
  if (error) fail<InputError>("{}: cannot create the folder {}: {}", where_, path_.string(), error.message());
}

/// The kernel drops the lock with the process, so the file that a killed run leaves behind stops nobody.
void OutputDir::lock() {
  OpenFile file(std::fopen((path_ / kLockFile).c_str(), "ae"));
  if (!file) fail<InputError>("{}: cannot write in {}: {}", where_, path_.string(), last_error());
  // Any other failure means that the file system has no locks, which is no reason not to train.
  const bool held = flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat status {};
  const bool just_removed = fstat(fileno(file.get()), &status) == 0 && status.st_nlink == 0;
  if (held || just_removed)
    fail<InputError>("{}: another run is using {}; wait for it or choose another folder", where_, path_.string());
  lock_ = std::move(file);
}

fs::path OutputDir::metrics_file() const { return path_ / kMetricsFile; }

std::optional<Progress> OutputDir::finished_run() const {
  if (!holds_model(path_) || !is_file(path_ / kSummaryFile)) return std::nullopt;
  return read_summary(read_file(path_ / kSummaryFile));
}

void OutputDir::require_leave_to_replace() const {
  if (may_overwrite_) return;
  constexpr std::string_view kAdvice = "choose another folder, or pass --overwrite_output_dir";
  if (!is_file(path_ / kUnfinishedModelFile)) {
    if (holds_model(path_))
      fail<InputError>("{}: {} already holds a model; {} to replace it", where_, path_.string(), kAdvice);
    if (const std::vector<fs::path> files = files_at_stake(path_); !files.empty())
      fail<InputError>("{}: saving the model would replace or remove {}; {}", where_, files.front().string(), kAdvice);
  }
  if (const std::vector<NumberedFolder> saved = list_checkpoints(path_); !saved.empty())
    fail<InputError>("{}: {} is there already; to continue from it, pass --resume_from_checkpoint auto; otherwise {}",
                     where_, saved.front().path.string(), kAdvice);
}

void OutputDir::check_contents() const {
  if (list_checkpoints(path_).empty()) require_leave_to_replace();
  std::vector<fs::path> files = files_at_stake(path_);
  for (const char* name : {kMetricsFile, kSummaryFile, kResolvedConfigFile}) files.push_back(path_ / name);
  for (const fs::path& file : files) {
    if (std::error_code ignored; fs::is_directory(file, ignored))
      fail<InputError>("{}: {} is a folder, where the run must write a file", where_, file.string());
  }
}

void OutputDir::release() noexcept {
  std::error_code ignored;
  if (lock_) fs::remove(path_ / kLockFile, ignored);
  lock_.reset();
  for (const fs::path& folder : created_) rmdir(folder.c_str());  // Only if nothing was written in it.
}

void OutputDir::require_room(std::int64_t bytes) const {
  std::error_code error;
  const fs::space_info space = fs::space(path_, error);
  if (error || space.capacity == 0 || std::cmp_greater_equal(space.available, bytes)) return;
  fail<InputError>("{}: the model needs {}, but the disk of {} has {} free", where_, byte_size(bytes), path_.string(),
                   byte_size(static_cast<std::int64_t>(space.available)));
}

void OutputDir::begin(const Config& resolved) const {
  remove_file(path_ / kSummaryFile);
  for (const char* name : {kMetricsFile, kSummaryFile, kResolvedConfigFile}) AtomicFile::remove_leftovers(path_ / name);
  write_file(path_ / kResolvedConfigFile, to_yaml(resolved));
}

void OutputDir::begin_model() const {
  // Files that are there already may be a finished model's, which the mark would give away.
  if (files_at_stake(path_).empty()) write_file(path_ / kUnfinishedModelFile, "");
}

void OutputDir::end_model() const { remove_file(path_ / kUnfinishedModelFile); }

void OutputDir::write_summary(std::string_view text) const { write_file(path_ / kSummaryFile, text); }

}  // namespace fp8train::job
