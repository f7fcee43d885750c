#include "models/export_folder.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "core/check.hpp"
#include "io/file_names.hpp"
#include "io/files.hpp"
#include "io/hub.hpp"
#include "io/weights.hpp"
#include "models/companion_files.hpp"
#include "models/lora.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStagingFolder = ".export.incomplete";
/// In the staging folder once all is written: the files of the earlier model that the new one lacks, one a line.
constexpr std::string_view kObsoleteList = ".obsolete";
/// A reader starts at one of these.
constexpr std::array kEntryFiles = {kAdapterWeightsFile, kWeightsIndexFile, kWeightsFile};

template <class Names>
bool is_among(std::string_view name, const Names& names) {
  return std::ranges::find(names, name) != std::end(names);
}

bool has_entry_file(const fs::path& folder) {
  return std::ranges::any_of(kEntryFiles, [&](std::string_view name) { return is_file(folder / name); });
}

/// The earlier model is gone, and the new one is whole but has not all moved up.
bool is_half_moved(const fs::path& folder) {
  const fs::path staging = folder / kStagingFolder;
  std::error_code ignored;
  return !fs::is_symlink(staging, ignored) && is_file(staging / kObsoleteList) && has_entry_file(staging) &&
         !has_entry_file(folder);
}

void move_file_up(const fs::path& folder, std::string_view name) {
  const fs::path staging = folder / kStagingFolder;
  create_folder((folder / name).parent_path());
  std::error_code error;
  fs::rename(staging / name, folder / name, error);
  if (error)
    fail<Error>("{}: cannot write it: {}; the rest of the export is in {}", (folder / name).string(), error.message(),
                staging.string());
}

/// Goes only by what is on the disk, so that any process can continue it from any point. The folder may be a
/// stranger's, so the only name with a slash that counts is the one that an export has, and not through a link.
void move_export_up(const fs::path& folder) {
  const fs::path staging = folder / kStagingFolder;
  for (const fs::path& parent : {folder, staging}) {
    const fs::path subfolder = (parent / kToolTemplateFile).parent_path();
    if (std::error_code ignored; fs::is_symlink(subfolder, ignored)) remove_file(subfolder);
  }
  std::istringstream obsolete(read_file(staging / kObsoleteList));
  for (std::string name; std::getline(obsolete, name);)
    if (name.find('/') == std::string::npos || name == kToolTemplateFile) remove_file(folder / name);

  std::vector<std::string> names = {std::string(kToolTemplateFile)};
  for (const fs::directory_entry& entry : fs::directory_iterator(staging)) names.push_back(entry.path().filename());
  std::erase_if(names, [&](const std::string& name) { return name == kObsoleteList || !is_file(staging / name); });
  for (const bool entry : {false, true}) {
    sync_folder(folder);  // Keeps the order through a power cut.
    for (const std::string& name : names)
      if (is_among(name, kEntryFiles) == entry) move_file_up(folder, name);
  }
  sync_folder(folder);
}

fs::path created(fs::path folder) {
  create_folder(folder);
  return folder;
}

void remove_staging(const fs::path& folder) {
  std::error_code ignored;
  fs::remove_all(folder / kStagingFolder, ignored);
}

}  // namespace

std::vector<fs::path> files_at_stake(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) return {};
  std::vector<fs::path> files = shard_files(folder);
  const auto add_if_present = [&](std::string_view name) {
    if (fs::exists(folder / name, ignored)) files.push_back(folder / name);
  };
  std::ranges::for_each(
      std::array{kWeightsFile, kAdapterWeightsFile, kConfigFile, kAdapterConfigFile, kGenerationConfigFile},
      add_if_present);
  std::ranges::for_each(kTokenizerFiles, add_if_present);
  return files;
}

void finish_interrupted_export(const fs::path& folder) {
  if (!is_half_moved(folder)) return;
  FileLock lock(folder, FileLock::On::Folder);
  lock.wait();  // Every rank of a job may come here.
  if (!is_half_moved(folder)) return;
  move_export_up(folder);
  remove_staging(folder);
}

StagedExport::StagedExport(fs::path folder)
    : folder_(created(std::move(folder))), lock_(folder_, FileLock::On::Folder) {
  if (lock_.is_busy())
    fail<InputError>("another export is writing to {}; wait for it or choose another folder", folder_.string());
  if (is_half_moved(folder_)) move_export_up(folder_);
  remove_staging(folder_);  // What a killed export left.
}

StagedExport::~StagedExport() {
  if (!is_half_moved(folder_)) remove_staging(folder_);
}

fs::path StagedExport::add(std::string_view name) {
  if (std::error_code ignored; fs::is_directory(folder_ / name, ignored))
    fail<Error>("{} is a folder, where the export must write a file", (folder_ / name).string());
  fs::path path = folder_ / kStagingFolder / name;
  create_folder(path.parent_path());
  names_.emplace(name);
  return path;
}

void StagedExport::commit() {
  // A tokenizer that lies in the folder by itself is the user's. So is any, if the new model brings none.
  const bool replaces_tokenizer =
      (is_file(folder_ / kConfigFile) || is_file(folder_ / kAdapterConfigFile)) &&
      std::ranges::any_of(kTokenizerFiles, [&](std::string_view name) { return names_.contains(name); });
  std::string obsolete;
  for (const fs::path& file : files_at_stake(folder_)) {
    const std::string name = file.lexically_relative(folder_);
    if (!names_.contains(name) && (replaces_tokenizer || !is_among(name, kTokenizerFiles))) obsolete += name + '\n';
  }
  write_file(folder_ / kStagingFolder / kObsoleteList, obsolete);
  for (const std::string_view name : kEntryFiles) remove_file(folder_ / name);
  move_export_up(folder_);
}

}  // namespace fp8train
