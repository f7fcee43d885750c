#include "trainer/data_files.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/check.hpp"
#include "data/arrow_records.hpp"
#include "data/mix.hpp"
#include "hub/data_layout.hpp"
#include "hub/data_repository.hpp"
#include "io/files.hpp"
#include "io/glob.hpp"
#include "trainer/format.hpp"
#include "trainer/output_dir.hpp"

namespace fp8train::trainer {
namespace {

namespace fs = std::filesystem;

const std::vector<fs::path>& items_of(const RunConfig& config, Split split) {
  return split == Split::Train ? config.train_file : config.validation_file;
}

bool is_on_hub(const RunConfig& config, Split split) {
  return config.dataset_name && (split == Split::Train || config.dataset_test_split);
}

bool has_weights(const RunConfig& config) {
  return std::ranges::any_of(config.train_file_weights, [](double weight) { return weight != 1; });
}

/// Puts the key, and where it was set, before the message of an InputError.
template <class Work>
auto under_key(const RunConfig& config, std::string_view key, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", config.where(key), error.what());
  }
}

// ---- Folders and globs

/// An item of train_file or validation_file that stands for several files.
struct FileSearch {
  fs::path folder;
  std::string glob;  ///< Empty if the item is the folder.

  /// Nothing for a plain file. What exists is meant as it is spelt, even with a bracket in its name.
  static std::optional<FileSearch> of(const fs::path& item) {
    std::error_code ignored;
    if (fs::is_directory(item, ignored)) return FileSearch{.folder = item};
    fs::path folder = item;
    while (!is_taken(folder) && folder.has_relative_path()) folder = folder.parent_path();
    const std::string glob = item.lexically_relative(folder);
    if (!has_wildcard(glob)) return std::nullopt;
    return FileSearch{.folder = folder.empty() ? "." : folder, .glob = glob};
  }

  std::string pattern() const { return glob.empty() ? "**" : glob; }

  /// Dataset.map() leaves its results beside the files of save_to_disk().
  bool is_beside_data(const std::string& file) const {
    return describes_data(file) ||
           (matches_glob("**/cache-*.arrow", file) && is_file((folder / file).parent_path() / "state.json"));
  }
};

struct ItemFiles {
  std::vector<fs::path> files;
  std::vector<std::string> warnings;
};

/// Removes the files of unknown types, and text files that lie beside others. Returns a warning, if there were any.
std::optional<std::string> keep_data_types(std::vector<std::string>& files, const fs::path& folder) {
  const auto is_structured = [](const std::string& file) {
    return data_type_of(file).value_or(DataType::Text) != DataType::Text;
  };
  const bool has_structured = std::ranges::any_of(files, is_structured);
  const auto others = std::ranges::stable_partition(files, [&](const std::string& file) {
    return has_structured ? is_structured(file) : data_type_of(file).has_value();
  });
  if (others.empty()) return std::nullopt;
  std::string warning = fmt::format("left out {} of {}, such as {}; a glob takes files of any type",
                                    counted(std::ssize(others), "file"), folder.string(), others.front());
  files.erase(others.begin(), others.end());
  return warning;
}

/// Says so if the names point to more than one split. A name that points to none counts as training data.
std::optional<std::string> mixed_splits(const std::vector<std::string>& files, const std::string& place,
                                        bool has_folder_for_each) {
  std::map<std::vector<std::string>, std::string> examples;
  for (const std::string& file : files) {
    std::vector<std::string> splits = splits_named_in(file);
    if (has_folder_for_each) splits = {file.substr(0, file.find('/'))};
    if (splits.empty()) splits = {"train"};
    examples.try_emplace(std::move(splits), file);
    if (examples.size() > 1)
      return fmt::format("{} and {} in {} are of different splits, by their names", examples.rbegin()->second,
                         examples.begin()->second, place);
  }
  return std::nullopt;
}

ItemFiles files_of_item(const RunConfig& config, Split split, const fs::path& item);

/// Removes those that validation_file names, unless it names them all, which must then be meant.
void remove_validation_files(std::vector<std::string>& files, const fs::path& folder, const RunConfig& config) {
  std::error_code ignored;
  std::set<fs::path> held_out;
  for (const fs::path& item : config.validation_file) {
    try {
      for (const fs::path& file : files_of_item(config, Split::Validation, item).files)
        held_out.insert(fs::weakly_canonical(file, ignored));
    } catch (const InputError&) {
      continue;  // It is thrown under its own key, if the command reads that.
    }
  }
  const auto is_held_out = [&](const std::string& file) {
    return held_out.contains(fs::weakly_canonical(folder / file, ignored));
  };
  if (!std::ranges::all_of(files, is_held_out)) std::erase_if(files, is_held_out);
}

ItemFiles files_of_item(const RunConfig& config, Split split, const fs::path& item) {
  const std::optional<FileSearch> search = FileSearch::of(item);
  if (!search) {
    if (std::error_code error; !fs::exists(fs::status(item, error)))
      fail<InputError>("cannot read {}: {}", item.string(), error.message());
    return {.files = {item}};
  }

  ItemFiles result;
  std::vector<std::string> files = find_files(search->folder, search->pattern(), config.output_dir);
  std::erase_if(files, [&](const std::string& file) { return search->is_beside_data(file); });
  if (search->glob.empty()) {
    if (auto warning = keep_data_types(files, item)) result.warnings.push_back(*std::move(warning));
    if (files.empty())
      fail<InputError>("{} has no Parquet, Arrow, JSON, CSV or .txt file; a glob such as '{}' takes others",
                       item.string(), (item / "*.md").string());
  }
  if (files.empty()) fail<InputError>("no file matches {}", item.string());
  if (split == Split::Train) remove_validation_files(files, search->folder, config);
  if (auto mixed = mixed_splits(files, search->folder, is_file(search->folder / "dataset_dict.json"))) {
    if (search->glob.empty())
      fail<InputError>("{}; name one split's folder, or its files as in '{}', or all files with '{}'", *mixed,
                       (item / "**/train*").string(), (item / "**").string());
    result.warnings.push_back(*mixed + ", and the glob takes both");
  }
  for (const std::string& file : files) result.files.push_back(search->folder / file);
  return result;
}

// ---- The hub

/// So that the refusal costs no download.
void require_readable(const std::string& file) {
  const DataType type = data_type_of(file).value();
  if (type == DataType::Parquet || type == DataType::Arrow) data::require_arrow_reader(file);
  if (needs_unpacking(file))
    fail<InputError>("{} is compressed, and not with gzip; download and unpack the files, and set train_file", file);
}

}  // namespace

bool holds_out(const RunConfig& config) { return !config.names_validation_data() && config.validation_split > 0; }

std::string_view data_key(const RunConfig& config, Split split) {
  if (is_on_hub(config, split)) return split == Split::Train ? "dataset_train_split" : "dataset_test_split";
  return split == Split::Train ? "train_file" : "validation_file";
}

void require_files(const RunConfig& config, Split split) {
  if (holds_out(config)) split = Split::Train;
  if (is_on_hub(config, split)) return;
  if (items_of(config, split).empty())
    fail<InputError>("{0} is not set; add it to the config file, or pass --{0}",
                     config.dataset_name ? "dataset_test_split" : data_key(config, split));
  for (const fs::path& item : items_of(config, split))
    under_key(config, data_key(config, split), [&] { files_of_item(config, split, item); });
}

bool is_data_file(const RunConfig& config, const fs::path& file) {
  const std::string name = file.filename();
  const auto reads_it = [&](const fs::path& item) {
    const std::optional<FileSearch> search = FileSearch::of(item);
    if (!search) return is_same_file(item, file);
    if (is_same_file(search->folder, file.parent_path()))
      return matches_glob(search->pattern(), name) && !describes_data(name) &&
             (!search->glob.empty() || data_type_of(name));
    // A search from elsewhere does not enter output_dir, but a link may lead there.
    return is_file(file) && fs::is_directory(search->folder) &&
           std::ranges::any_of(find_files(search->folder, search->pattern(), config.output_dir),
                               [&](const std::string& found) { return is_same_file(search->folder / found, file); });
  };
  return std::ranges::any_of(config.train_file, reads_it) || std::ranges::any_of(config.validation_file, reads_it);
}

FoundFiles DataFiles::find(Split split) { return is_on_hub(config_, split) ? find_on_hub(split) : find_local(split); }

std::string DataFiles::commit() const { return repository_ ? repository_->commit() : ""; }

FoundFiles DataFiles::find_local(Split split) const {
  const std::string_view key = data_key(config_, split);
  FoundFiles found;
  for (const fs::path& item : items_of(config_, split)) {
    const auto [files, warnings] = under_key(config_, key, [&] { return files_of_item(config_, split, item); });
    for (const std::string& warning : warnings) observer_.on_warning(fmt::format("{}: {}", key, warning));
    if (files.front() != item)
      observer_.on_info(fmt::format("{}: {} in {}", key, counted(std::ssize(files), "file"), item.string()));
    if (split == Split::Train && has_weights(config_)) found.part_starts.push_back(found.files.size());
    found.files.insert(found.files.end(), files.begin(), files.end());
  }
  return found;
}

FoundFiles DataFiles::find_on_hub(Split split) {
  if (!repository_) {
    HubOptions hub = hub_options(observer_);
    hub.revision = commit_.empty() ? config_.dataset_revision : commit_;
    repository_ = under_key(config_, "dataset_name", [&] {
      return std::make_shared<const DataRepository>(*config_.dataset_name, config_.dataset_config, hub);
    });
  }
  const auto name_of = [&](Split which) {
    return which == Split::Train ? config_.dataset_train_split : *config_.dataset_test_split;
  };
  // A mistake in the second should not wait for the download of the first.
  if (split == Split::Train && config_.dataset_test_split)
    under_key(config_, data_key(config_, Split::Validation),
              [&] { repository_->require_split(name_of(Split::Validation)); });

  return under_key(config_, data_key(config_, split), [&] {
    const std::vector<std::string> files = repository_->files_of(name_of(split));
    std::ranges::for_each(files, require_readable);
    observer_.on_info(fmt::format("data set {}, split {}: {} at commit {}{}", *config_.dataset_name, name_of(split),
                                  counted(std::ssize(files), "file"), repository_->commit(),
                                  commit_.empty() ? "" : ", as the checkpoint has it"));
    if (const auto mixed = mixed_splits(files, *config_.dataset_name, false); mixed && split == Split::Train)
      observer_.on_warning(*mixed + ", and both are trained on; to choose, download them and set train_file");
    FoundFiles found{.files = repository_->fetch(files)};
    // Offline runs move to this commit only with all that training needs. `eval` fetches less.
    has_fetched_training_split_ |= split == Split::Train;
    if (has_fetched_training_split_ && (split == Split::Validation || !config_.dataset_test_split))
      repository_->use_offline();
    return found;
  });
}

Dataset DataFiles::weighted(const Dataset& training) const {
  if (!has_weights(config_)) return training;
  Dataset mixed = mix(training, config_.train_file_weights, config_.engine.seed);
  std::vector<std::int64_t> examples(config_.train_file.size());
  std::vector<std::int64_t> tokens(examples.size());
  for (std::int64_t index = 0; index < mixed.example_count(); ++index) {
    ++examples[mixed.part(index)];
    tokens[mixed.part(index)] += mixed.length(index);
  }
  for (std::size_t part = 0; part < examples.size(); ++part) {
    const std::string item = config_.train_file[part];
    if (examples[part] == 0) {
      observer_.on_warning(fmt::format("train_file_weights: no example of {} is left to train on", item));
      continue;
    }
    constexpr double kPercent = 100;
    observer_.on_info(
        fmt::format("train_file_weights: {} gives {} an epoch, {:.1f}% of the tokens", item,
                    config_.task.reads_pairs ? counted(examples[part] / 2, "pair") : counted(examples[part], "example"),
                    kPercent * static_cast<double>(tokens[part]) / static_cast<double>(mixed.tokens())));
  }
  return mixed;
}

}  // namespace fp8train::trainer
