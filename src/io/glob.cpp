#include "io/glob.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "core/check.hpp"

namespace fp8train {
namespace {

/// Follows a path name by name, and keeps every place in the pattern that it may have reached.
class GlobWalk {
 public:
  explicit GlobWalk(std::string_view pattern) {
    for (const std::filesystem::path& part : std::filesystem::path(pattern).lexically_normal()) parts_.push_back(part);
    if (!parts_.empty() && parts_.back() == "**") parts_.emplace_back("*");
  }

  using Places = std::set<std::size_t>;

  Places start() const { return with_skips({0}); }

  /// Empty if nothing in the folder can match.
  Places enter(const Places& places, const std::string& folder) const {
    Places next;
    for (const std::size_t place : places) {
      if (place + 1 >= parts_.size() || !fits(place, folder)) continue;
      if (folder.starts_with("__") && !parts_[place].starts_with("__")) continue;
      next.insert(parts_[place] == "**" ? place : place + 1);
    }
    return with_skips(std::move(next));
  }

  bool accepts(const Places& places, const std::string& file) const {
    return places.contains(parts_.size() - 1) && fits(parts_.size() - 1, file);
  }

 private:
  bool fits(std::size_t place, const std::string& name) const {
    return ::fnmatch(parts_[place].c_str(), name.c_str(), FNM_PERIOD) == 0;
  }

  /// `**` may stand for no folder at all.
  Places with_skips(Places places) const {
    for (auto place = places.begin(); place != places.end(); ++place) {
      if (*place < parts_.size() && parts_[*place] == "**") places.insert(*place + 1);
    }
    return places;
  }

  std::vector<std::string> parts_;
};

struct GlobSearch {
  GlobWalk walk;
  std::filesystem::path root;
  /// A link may lead back to a folder above it.
  std::set<std::filesystem::path> closed;
  std::vector<std::string> found;

  void visit(const std::filesystem::path& folder, const GlobWalk::Places& places) {
    const std::filesystem::path real = std::filesystem::canonical(root / folder);
    if (!closed.insert(real).second) return;
    for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(root / folder)) {
      const std::string name = entry.path().filename();
      if (std::error_code ignored; !entry.is_directory(ignored)) {
        if (walk.accepts(places, name)) found.push_back(folder / name);
      } else if (const GlobWalk::Places inside = walk.enter(places, name); !inside.empty()) {
        visit(folder / name, inside);
      }
    }
    closed.erase(real);
  }
};

}  // namespace

bool has_wildcard(std::string_view text) { return text.find_first_of("*?[") != std::string_view::npos; }

bool matches_glob(std::string_view pattern, std::string_view path) {
  const GlobWalk walk(pattern);
  const std::filesystem::path file(path);
  GlobWalk::Places places = walk.start();
  for (const std::filesystem::path& folder : file.parent_path()) places = walk.enter(places, folder);
  return walk.accepts(places, file.filename());
}

std::vector<std::string> find_files(const std::filesystem::path& folder, std::string_view pattern,
                                    const std::filesystem::path& skipped) try {
  GlobSearch search{.walk = GlobWalk(pattern), .root = folder};
  if (std::error_code absent; !std::filesystem::equivalent(folder, skipped, absent))
    search.closed.insert(std::filesystem::canonical(skipped, absent));
  search.visit({}, search.walk.start());
  std::ranges::sort(search.found);
  return std::move(search.found);
} catch (const std::filesystem::filesystem_error& error) {
  fail<InputError>("cannot list {}: {}", error.path1().string(), error.code().message());
}

}  // namespace fp8train
