// Replacing the model in a folder that may hold other things too. Whoever changes one holds its FolderLock.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/staged_folder.hpp"

namespace fp8train {

/// What a folder holds that an export may replace or remove.
std::vector<std::filesystem::path> files_replaced_by_export(const std::filesystem::path& folder);

/// Whether a commit() was killed after the earlier model had gone, so that the folder has no model until it is
/// finished.
bool has_interrupted_export(const std::filesystem::path& folder);
/// Finishes such a commit(), and removes what any other killed export left. Throws Error.
void finish_interrupted_export(const std::filesystem::path& folder);

/// Collects an export's files in a StagedFolder. Without a commit() the folder stays as it was. Failures throw Error.
class StagedExport {
 public:
  explicit StagedExport(std::filesystem::path folder);

  /// Where to write the file that will have this name.
  std::filesystem::path add(std::string_view name);

  /// Moves the files in, and removes what an earlier export had besides. The file that names the weights goes first
  /// and comes last, so wherever the process is killed, no reader finds a mixture of two models.
  void commit();

 private:
  std::filesystem::path folder_;
  std::optional<StagedFolder> staged_;
  std::set<std::string, std::less<>> names_;
};

}  // namespace fp8train
