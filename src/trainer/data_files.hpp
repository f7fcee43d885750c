// From a config's data keys to files on this machine: files, folders, globs and hub data sets.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/config.hpp"
#include "data/dataset.hpp"
#include "trainer/task.hpp"

namespace fp8train {
class DataRepository;
}

namespace fp8train::trainer {

/// Whether validation_split divides the training data.
bool holds_out(const RunConfig& config);

/// The key that names a split's data in this config.
std::string_view data_key(const RunConfig& config, Split split);

/// Throws InputError unless the config names data for the split, or for validation_split to divide, and any local files
/// exist. Quick, so call it before a download.
void require_files(const RunConfig& config, Split split);

/// Whether train_file or validation_file would read this file of output_dir, be it there yet or not.
bool is_data_file(const RunConfig& config, const std::filesystem::path& file);

struct FoundFiles {
  std::vector<std::filesystem::path> files;
  /// As in DatasetOptions: a part for each weight of train_file_weights.
  std::vector<std::size_t> part_starts;
};

/// Both arguments must outlive it.
class DataFiles {
 public:
  DataFiles(const RunConfig& config, Observer& observer) : config_(config), observer_(observer) {}

  /// Downloads those of a hub data set. Both of its splits come from one commit.
  FoundFiles find(Split split);

  /// Unless it is empty, it takes the place of dataset_revision. Call it before find().
  void set_commit(std::string commit) { commit_ = std::move(commit); }
  /// That of the hub data set, once it is found, or else empty.
  std::string commit() const;

  /// The examples of an epoch under train_file_weights, from those of find(Split::Train) that are not held out.
  Dataset weighted(const Dataset& training) const;

 private:
  FoundFiles find_local(Split split) const;
  FoundFiles find_on_hub(Split split);

  const RunConfig& config_;
  Observer& observer_;
  std::shared_ptr<const DataRepository> repository_;
  std::string commit_;
  bool has_fetched_training_split_ = false;
};

}  // namespace fp8train::trainer
