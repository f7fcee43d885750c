// One model on the hub: its protocol, and when to use the cache instead.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "hub/cache.hpp"
#include "hub/hub.hpp"

namespace fp8train {

class HubRepository {
 public:
  HubRepository(std::string name, HubOptions options);

  /// See ModelFiles for these four.
  const std::string& commit();
  std::optional<std::filesystem::path> find(const std::string& file);
  std::optional<std::filesystem::path> find_optional(const std::string& file);
  void note_weights_complete();

  /// Throws the error that says why find() gave nothing.
  [[noreturn]] void fail_absent(const std::string& file) const;

 private:
  /// What the hub says about a file.
  struct Listing {
    int status = 0;
    std::string error_code;
    std::string commit;
    std::string etag;
    std::optional<std::int64_t> size;
  };

  void choose_commit();
  std::string ask_for_commit(const HubOptions& options) const;
  bool is_known_absent(const std::string& file) const;
  /// Whether the cache holds what `file` would, in another of the forms that models come in.
  bool has_other_form_of(std::string_view file) const;
  std::optional<std::filesystem::path> fetch_unless_dispensable(const std::string& file);
  std::optional<std::filesystem::path> fetch(const std::string& file);
  static Listing look_up(const HttpRequest& request, const HubOptions& options);
  HttpRequest request_for(std::string_view revision, std::string_view file) const;
  [[noreturn]] void fail_listing(int status) const;
  [[noreturn]] void fail_download(std::string_view file, const std::string& reason) const;

  std::string name_;
  HubOptions options_;
  HubCache cache_;
  std::string commit_;                      ///< Empty until the first file is asked for.
  bool is_current_ = false;                 ///< The hub named the commit, not the cache.
  std::optional<std::string> unreachable_;  ///< Why the cache alone is used.
  std::set<std::string> absent_;
  bool has_warned_of_missing_file_ = false;
};

}  // namespace fp8train
