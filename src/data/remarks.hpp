// The parts of rows that reach neither the tokens nor the mask, counted and named.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace fp8train::data {

enum class Remark { kUnusedKey, kBlankAnswer, kUnknownRole, kLeftOut, kNotAnAnswer, kSplit };

/// Those about one row, each with the keys or roles that it concerns.
using Remarks = std::map<Remark, std::set<std::string>>;

/// Adds up the remarks about a file's rows, in the order of the rows.
class RemarkTally {
 public:
  void add(const Remarks& remarks, std::int64_t line);
  /// One line for each kind of remark, with its first row and the number of rows.
  std::vector<std::string> warnings(std::string_view file) const;

 private:
  struct Total {
    std::int64_t first_line = 0;
    std::int64_t rows = 0;
    std::set<std::string> names;
    bool has_more_names = false;
  };

  std::map<Remark, Total> totals_;
};

}  // namespace fp8train::data
