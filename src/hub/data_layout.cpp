#include "hub/data_layout.hpp"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/glob.hpp"
#include "text/unicode.hpp"

namespace fp8train {
namespace {

using Splits = std::vector<DataLayout::Split>;
using Paths = std::vector<std::string>;

std::string file_name_of(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

// ---- Splits by the names of files

struct SplitWords {
  std::string_view split;
  std::array<std::string_view, 4> words;
};

constexpr SplitWords kSplitWords[] = {{"train", {"train", "training"}},
                                      {"validation", {"validation", "valid", "dev", "val"}},
                                      {"test", {"test", "testing", "eval", "evaluation"}}};

/// {0} is a split's word, and {1} a character that ends a word.
constexpr std::array<std::string_view, 4> kWordInFolder = {"**/{0}/**", "**/{0}{1}*/**", "**/*{1}{0}/**",
                                                           "**/*{1}{0}{1}*/**"};
constexpr std::array<std::string_view, 2> kWordInFile = {"**/{0}{1}*", "**/*{1}{0}{1}*"};

std::string in_any_case(std::string_view word) {
  std::string pattern;
  for (const char letter : word) pattern += {'[', letter, static_cast<char>(letter - 'a' + 'A'), ']'};
  return pattern;
}

Splits splits_by_word(std::span<const std::string_view> forms, bool ignores_case = false) {
  Splits splits;
  for (const auto& [split, words] : kSplitWords) {
    Paths& patterns = splits.emplace_back(DataLayout::Split{.name = std::string(split)}).patterns;
    for (const std::string_view word : words) {
      if (word.empty()) continue;
      const std::string spelt = ignores_case ? in_any_case(word) : std::string(word);
      for (const std::string_view form : forms) patterns.push_back(fmt::format(fmt::runtime(form), spelt, "[-._ 0-9]"));
    }
  }
  return splits;
}

bool has_file_in(const DataLayout::Split& split, std::span<const std::string> files) {
  return std::ranges::any_of(split.patterns, [&](const std::string& pattern) {
    return std::ranges::any_of(files, [&](const std::string& file) { return matches_glob(pattern, file); });
  });
}

/// The parts of "data/train-00001-of-00004-3fa1.parquet".
struct ShardName {
  static constexpr std::string_view kPattern = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
  static constexpr std::string_view kOf = "-of-";
  static constexpr std::size_t kDigits = 5;

  std::string stem;
  std::int64_t index = 0;
  std::int64_t count = 0;

  static std::optional<ShardName> of(std::string_view path) {
    const std::size_t at = path.rfind(kOf);
    if (at == std::string_view::npos || at <= kDigits || path[at - kDigits - 1] != '-') return std::nullopt;
    const auto index = ascii::parse_count(path.substr(at - kDigits, kDigits));
    const auto count = ascii::parse_count(path.substr(at + kOf.size(), kDigits));
    if (!index || !count) return std::nullopt;
    return ShardName{.stem = std::string(path.substr(0, at - kDigits - 1)), .index = *index, .count = *count};
  }
};

/// The first rule that fits any file decides: numbered shards in data/, words in folders, words in files, or else all.
Splits splits_by_name(const Paths& files) {
  std::set<std::string> stems;
  const std::string shards = fmt::format("data/*{}", ShardName::kPattern);
  for (const std::string& file : files) {
    if (const auto shard = ShardName::of(file); shard && matches_glob(shards, file)) stems.insert(shard->stem);
  }
  Splits splits;
  for (const std::string& stem : stems)
    splits.push_back({file_name_of(stem), {stem + std::string(ShardName::kPattern)}});
  if (!splits.empty()) return splits;

  for (Splits by_word : {splits_by_word(kWordInFolder), splits_by_word(kWordInFile)}) {
    std::erase_if(by_word, [&](const DataLayout::Split& split) { return !has_file_in(split, files); });
    if (!by_word.empty()) return by_word;
  }
  // `datasets` knows only lower case, and would train on Test.jsonl beside Train.jsonl.
  for (Splits by_word : {splits_by_word(kWordInFolder, true), splits_by_word(kWordInFile, true)}) {
    std::erase_if(by_word, [&](const DataLayout::Split& split) { return !has_file_in(split, files); });
    if (by_word.size() > 1 && by_word.front().name == "train") return by_word;
  }
  return {{"train", {"**"}}};
}

/// Shards count from 0, or in some data sets from 1.
Paths missing_shards(const Paths& files) {
  std::map<std::pair<std::string, std::int64_t>, std::set<std::int64_t>> series;
  for (const std::string& file : files) {
    if (const auto shard = ShardName::of(file)) series[{shard->stem, shard->count}].insert(shard->index);
  }
  Paths missing;
  for (const auto& [key, indices] : series) {
    const auto& [stem, count] = key;
    if (std::ssize(indices) >= count) continue;
    std::int64_t absent = indices.contains(count) ? 1 : 0;
    while (indices.contains(absent)) ++absent;
    missing.push_back(fmt::format("{}-{:05}-of-{:05}", stem, absent, count));
  }
  return missing;
}

/// Among files that no pattern asks for by type, those of other types are notes, statistics or copies.
Paths outside_commonest_type(Paths files) {
  std::map<DataType, int> counts;
  for (const std::string& file : files) {
    if (const std::optional<DataType> type = data_type_of(file)) ++counts[*type];
  }
  const auto commonest = std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; });
  std::erase_if(files,
                [&](const std::string& file) { return !counts.empty() && data_type_of(file) == commonest->first; });
  return files;
}

// ---- The card

/// What lies between the two lines of "---" that open a card.
std::string card_header(std::string_view card) {
  std::string header;
  bool is_open = false;
  for (card = ascii::trim(text::without_bom(card)); !card.empty();) {
    const std::string_view line = card.substr(0, card.find('\n'));
    card.remove_prefix(std::min(line.size() + 1, card.size()));
    const bool is_fence = line.starts_with("---") && ascii::trim(line) == "---";
    if (is_fence && is_open) return header;
    if (!is_fence && !is_open) break;
    (header += is_open ? line : "") += '\n';  // The blank first line keeps the lines' numbers.
    is_open = true;
  }
  return "";
}

bool is_given(const YAML::Node& node) { return node.IsDefined() && !node.IsNull(); }

/// Counts all that it reads, since aliases let a short card repeat a long list many times.
class CardPatterns {
 public:
  /// `data_files` is a pattern, a list of them, a list of {split, path}, or a mapping from splits.
  Splits read(const YAML::Node& data_files) {
    Splits splits;
    if (data_files.IsMap()) {
      for (const auto& entry : data_files) splits.push_back({entry.first.as<std::string>(), patterns(entry.second)});
    } else if (data_files.IsSequence() && data_files.size() > 0 && data_files[0].IsMap()) {
      for (const auto& entry : data_files)
        splits.push_back({entry["split"].as<std::string>(), patterns(entry["path"])});
    } else {
      splits.push_back({"train", patterns(data_files)});
    }
    return splits;
  }

 private:
  Paths patterns(const YAML::Node& node) {
    Paths result;
    const auto add = [&](const YAML::Node& pattern) {
      bytes_ += result.emplace_back(pattern.as<std::string>()).size() + 1;
      if (bytes_ > kMaxCardBytes || result.size() > kMaxSplitPatterns)
        throw YAML::ParserException(pattern.Mark(), "data_files has too many patterns");
    };
    if (!node.IsSequence()) add(node);
    if (node.IsSequence()) std::for_each(node.begin(), node.end(), add);
    return result;
  }

  std::size_t bytes_ = 0;
};

/// Some data sets have hundreds of configs.
std::string some_of(const Paths& names) {
  constexpr std::size_t kMostShown = 40;
  if (names.size() <= kMostShown) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(std::span(names).first(kMostShown), ", "), names.size() - kMostShown);
}

YAML::Node choose_config(const std::string& name, const YAML::Node& configs, const std::optional<std::string>& wanted) {
  constexpr std::size_t kLongestName = 255;
  Paths names;
  std::vector<YAML::Node> chosen;
  for (const YAML::Node& config : configs) {
    const std::string& own =
        names.emplace_back(config["config_name"].as<std::string>("default").substr(0, kLongestName));
    if (wanted ? own == *wanted : configs.size() == 1 || own == "default" || config["default"].as<bool>(false))
      chosen.push_back(config);
  }
  if (wanted && chosen.empty())
    fail<InputError>("the data set '{}' has no config '{}'; set dataset_config to one of: {}", name, *wanted,
                     some_of(names));
  if (!wanted && chosen.size() != 1)
    fail<InputError>("the data set '{}' has no single default config; set dataset_config to one of: {}", name,
                     some_of(names));
  return chosen.back();
}

struct CardConfig {
  std::string folder;
  std::optional<Splits> splits;
};

std::optional<CardConfig> read_card_config(const std::string& name, std::string_view card,
                                           const std::optional<std::string>& wanted) try {
  const YAML::Node header = YAML::Load(card_header(card));
  if (!header.IsMap() || !is_given(header["configs"]) || header["configs"].size() == 0) return std::nullopt;
  const YAML::Node config = choose_config(name, header["configs"], wanted);
  CardConfig result;
  if (is_given(config["data_dir"])) result.folder = config["data_dir"].as<std::string>();
  if (is_given(config["data_files"])) result.splits = CardPatterns().read(config["data_files"]);
  return result;
} catch (const YAML::Exception& error) {
  fail<InputError>("cannot read the configs in {} of the data set '{}' ({}); download its files and set train_file",
                   kCardFile, name, error.what());
}

/// Without configs in its card, a data set has one, or one in each folder, as the hub's conversions to Parquet do.
CardConfig config_without_card(const std::string& name, const Paths& files, const std::optional<std::string>& wanted) {
  if (const std::string script = file_name_of(name) + ".py"; std::ranges::binary_search(files, script))
    fail<InputError>(
        "the data set '{}' is made by a Python script, {}, which fp8train does not run; choose a copy of it in "
        "Parquet, or export its rows and set train_file",
        name, script);
  if (!wanted) return {};
  if (std::ranges::any_of(files, [&](const std::string& file) { return file.starts_with(*wanted + '/'); }))
    return {.folder = *wanted};
  if (*wanted != "default")
    fail<InputError>("the data set '{}' has no config '{}', but only its default one; remove dataset_config", name,
                     *wanted);
  return {};
}

}  // namespace

std::optional<DataType> data_type_of(std::string_view path) {
  using enum DataType;
  constexpr std::pair<std::string_view, DataType> kTypes[] = {
      {".parquet", Parquet}, {".arrow", Arrow}, {".feather", Arrow}, {".jsonl", JsonRows}, {".json", JsonRows},
      {".ndjson", JsonRows}, {".csv", Table},   {".tsv", Table},     {".tab", Table},      {".txt", Text}};
  std::filesystem::path name = ascii::lower(file_name_of(path));
  // Those that need unpacking count so that they are refused by name, and not passed over.
  if (name.extension() == ".gz" || needs_unpacking(path)) name = name.stem();
  for (const auto& [extension, type] : kTypes) {
    if (name.extension() == extension) return type;
  }
  return std::nullopt;
}

bool needs_unpacking(std::string_view path) {
  constexpr std::array kExtensions = {".zst", ".zstd", ".xz", ".bz2", ".lz4", ".zip"};
  return std::ranges::count(kExtensions, ascii::lower(std::filesystem::path(path).extension().string())) > 0;
}

bool describes_data(std::string_view path) {
  constexpr std::array kNames = {"config.json", "dataset_dict.json", "dataset_info.json", "dataset_infos.json",
                                 "state.json"};
  constexpr std::array kDocuments = {"readme", "license", "licence"};
  const std::filesystem::path name = ascii::lower(file_name_of(path));
  return std::ranges::count(kNames, name.string()) > 0 ||
         (std::ranges::count(kDocuments, name.stem().string()) > 0 &&
          data_type_of(path).value_or(DataType::Text) == DataType::Text);
}

std::vector<std::string> splits_named_in(std::string_view path) {
  static const Splits in_folder = splits_by_word(kWordInFolder);
  static const Splits in_file = splits_by_word(kWordInFile);
  const std::array file = {ascii::lower(path)};
  Paths names;
  for (std::size_t split = 0; split < in_file.size(); ++split) {
    if (has_file_in(in_folder[split], file) || has_file_in(in_file[split], file)) names.push_back(in_file[split].name);
  }
  return names;
}

DataLayout::DataLayout(std::string name, std::string_view card, std::vector<std::string> files,
                       const std::optional<std::string>& config)
    : name_(std::move(name)), files_(std::move(files)) {
  std::optional<CardConfig> chosen = read_card_config(name_, card, config);
  if (!chosen) chosen = config_without_card(name_, files_, config);
  folder_ = (std::filesystem::path(chosen->folder) / "").lexically_normal();
  if (folder_ == ".") folder_.clear();
  if (!chosen->splits) {
    Paths inside;
    for (const std::string& file : files_) {
      if (file.starts_with(folder_) && !describes_data(file)) inside.push_back(file.substr(folder_.size()));
    }
    const Splits& splits = chosen->splits.emplace(splits_by_name(inside));
    for (const std::string& file : inside) {
      const auto has_it = [&](const Split& split) { return has_file_in(split, {&file, 1}); };
      if (data_type_of(file) && matches_glob("**", file) && std::ranges::none_of(splits, has_it))
        in_no_split_.push_back(folder_ + file);
    }
  }
  splits_ = *std::move(chosen->splits);
}

SplitFiles DataLayout::files_of(const std::string& split) const {
  const auto found = std::ranges::find(splits_, split, &Split::name);
  if (found == splits_.end()) {
    Paths names;
    for (const Split& other : splits_) names.push_back(other.name);
    fail<InputError>("the data set '{}' has no split '{}'; choose one of: {}", name_, split, some_of(names));
  }

  SplitFiles result{.can_tell_missing = true};
  std::set<std::string_view> taken;
  Paths of_any_type;
  for (const std::string& relative : found->patterns) {
    const std::string pattern = std::filesystem::path(folder_ + relative).lexically_normal();
    if (!has_wildcard(pattern)) {
      const bool is_there = std::ranges::binary_search(files_, pattern);
      (is_there ? result.files : result.missing).push_back(pattern);
      if (is_there && !data_type_of(pattern)) of_any_type.push_back(pattern);
      continue;
    }
    for (const std::string& file : files_) {
      if (!matches_glob(pattern, file) || describes_data(file) || !taken.insert(file).second) continue;
      result.files.push_back(file);
      if (!data_type_of(pattern) || !data_type_of(file)) of_any_type.push_back(file);
      if (data_type_of(file) && !ShardName::of(file)) result.can_tell_missing = false;
    }
  }
  result.left_out = outside_commonest_type(std::move(of_any_type));
  std::ranges::sort(result.left_out);
  std::erase_if(result.files,
                [&](const std::string& file) { return std::ranges::binary_search(result.left_out, file); });
  if (split == "train") result.left_out.insert(result.left_out.end(), in_no_split_.begin(), in_no_split_.end());
  for (std::string& shard : missing_shards(result.files)) result.missing.push_back(std::move(shard));
  return result;
}

}  // namespace fp8train
