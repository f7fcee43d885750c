#include "hub/export_folder.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "core/check.hpp"
#include "hub/companion_files.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

/// In kPendingExportFolder, whose files are about to move up: the files of the earlier model that the new one lacks,
/// one a line.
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

/// Goes only by what is on the disk, so that any process can continue it from any point. The folder may be
/// untrusted, so the only name with a slash that counts is the one that an export has, and not through a link.
void move_export_up(const fs::path& folder) {
  const fs::path pending = folder / kPendingExportFolder;
  for (const fs::path& parent : {folder, pending}) {
    const fs::path subfolder = (parent / kToolTemplateFile).parent_path();
    if (std::error_code ignored; fs::is_symlink(subfolder, ignored)) remove_file(subfolder);
  }
  std::istringstream obsolete(read_file(pending / kObsoleteList));
  for (std::string name; std::getline(obsolete, name);)
    if (name.find('/') == std::string::npos || name == kToolTemplateFile) remove_file(folder / name);

  std::vector<std::string> names = names_in(pending);
  names.emplace_back(kToolTemplateFile);
  std::erase_if(names, [&](const std::string& name) { return name == kObsoleteList || !is_file(pending / name); });
  for (const bool entry : {false, true}) {
    sync_folder(folder);  // Keeps the order through a power cut.
    for (const std::string& name : names) {
      if (is_among(name, kEntryFiles) != entry) continue;
      create_folder((folder / name).parent_path());
      rename_path(pending / name, folder / name);
    }
  }
  sync_folder(folder);
}

}  // namespace

std::vector<fs::path> files_replaced_by_export(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> files;
  for (const std::string& name : names_in(folder))
    if (::fnmatch("model-[0-9]*-of-[0-9]*.safetensors", name.c_str(), 0) == 0) files.push_back(folder / name);
  const auto add_if_present = [&](std::string_view name) {
    if (fs::exists(folder / name, ignored)) files.push_back(folder / name);
  };
  std::ranges::for_each(std::array{kWeightsIndexFile, kWeightsFile, kAdapterWeightsFile, kConfigFile,
                                   kAdapterConfigFile, kGenerationConfigFile},
                        add_if_present);
  add_if_present(kBaseFingerprintFile);
  std::ranges::for_each(kTokenizerFiles, add_if_present);
  return files;
}

bool has_interrupted_export(const fs::path& folder) {
  const fs::path pending = folder / kPendingExportFolder;
  std::error_code ignored;
  return !fs::is_symlink(pending, ignored) && is_file(pending / kObsoleteList) && has_entry_file(pending) &&
         !has_entry_file(folder);
}

void finish_interrupted_export(const fs::path& folder) {
  if (has_interrupted_export(folder)) move_export_up(folder);
  remove_published(folder / kPendingExportFolder);
}

StagedExport::StagedExport(fs::path folder) : folder_(std::move(folder)) {
  finish_interrupted_export(folder_);
  staged_.emplace(folder_ / kPendingExportFolder);
}

fs::path StagedExport::add(std::string_view name) {
  if (std::error_code ignored; fs::is_directory(folder_ / name, ignored))
    fail<Error>("{} is a folder, where the export must write a file", (folder_ / name).string());
  fs::path path = staged_->path() / name;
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
  for (const fs::path& file : files_replaced_by_export(folder_)) {
    const std::string name = file.lexically_relative(folder_);
    if (!names_.contains(name) && (replaces_tokenizer || !is_among(name, kTokenizerFiles))) obsolete += name + '\n';
  }
  write_file(staged_->path() / kObsoleteList, obsolete);
  staged_->publish();
  for (const std::string_view name : kEntryFiles) remove_file(folder_ / name);
  move_export_up(folder_);
  remove_published(folder_ / kPendingExportFolder);
}

}  // namespace fp8train
