// Replacing the model in a folder that may hold other things too.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "io/file_lock.hpp"

namespace fp8train {

/// Completes a commit() that was killed after the earlier model had gone, and otherwise does nothing. Call it before
/// looking into a model's folder. Throws Error.
void finish_interrupted_export(const std::filesystem::path& folder);

/// Collects an export's files in a hidden subfolder. Without a commit() the folder stays as it was. Failures throw
/// Error, and a folder that another export is writing InputError.
class StagedExport {
 public:
  explicit StagedExport(std::filesystem::path folder);
  ~StagedExport();
  StagedExport(const StagedExport&) = delete;
  StagedExport& operator=(const StagedExport&) = delete;

  /// Where to write the file that will have this name.
  std::filesystem::path add(std::string_view name);

  /// Moves the files in, and removes what an earlier export had besides. The file that names the weights goes first
  /// and comes last, so wherever the process is killed, no reader finds a mixture of two models.
  void commit();

 private:
  std::filesystem::path folder_;
  FileLock lock_;
  std::set<std::string, std::less<>> names_;
};

}  // namespace fp8train
