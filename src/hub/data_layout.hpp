// Which of a data set's files make a split, by the rules of Hugging Face's `datasets`. Nothing here reads a file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fp8train {

inline constexpr std::string_view kCardFile = "README.md";
inline constexpr std::size_t kMaxCardBytes = std::size_t{8} << 20;
/// Of one split. Each is compared with every file's name.
inline constexpr std::size_t kMaxSplitPatterns = 10'000;

/// In the order in which `datasets` prefers them.
enum class DataType : std::uint8_t { Parquet, Arrow, JsonRows, Table, Text };

/// By its extension, before that of any compression.
std::optional<DataType> data_type_of(std::string_view path);

/// Whether it has the extension of a compression other than gzip, which no reader here unpacks.
bool needs_unpacking(std::string_view path);

/// Whether it is a README, a licence, or one of the files in which `datasets` describes a data set.
bool describes_data(std::string_view path);

/// "train", "validation" and "test", as far as the path has a word for them, such as `dev` in "en/dev-01.json".
std::vector<std::string> splits_named_in(std::string_view path);

struct SplitFiles {
  std::vector<std::string> files;
  /// Files of another type than the rest, and with `train` the data files whose names give them to no split.
  std::vector<std::string> left_out;
  /// Files that the card or the numbers of the shards call for, and that are not among those given.
  std::vector<std::string> missing;
  /// Whether those two would show any file that is missing.
  bool can_tell_missing = false;
};

/// One config of a data set.
class DataLayout {
 public:
  /// `card` is the text of README.md, or empty, and `files` are sorted. Without `config` it takes the default one.
  /// Throws InputError, which calls the data set `name` and lists its configs.
  DataLayout(std::string name, std::string_view card, std::vector<std::string> files,
             const std::optional<std::string>& config);

  /// Throws InputError, which lists the splits.
  SplitFiles files_of(const std::string& split) const;

  struct Split {
    std::string name;
    std::vector<std::string> patterns;
  };

 private:
  std::string name_;
  std::vector<std::string> files_;
  std::string folder_;  ///< Where the patterns start. Empty, or with a slash at its end.
  std::vector<Split> splits_;
  std::vector<std::string> in_no_split_;
};

}  // namespace fp8train
