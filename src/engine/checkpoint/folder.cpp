#include "engine/checkpoint/folder.hpp"

#include <fcntl.h>

#include <cstdio>
#include <optional>
#include <random>
#include <system_error>
#include <vector>

#include "core/check.hpp"
#include "engine/checkpoint/format.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

/// ".NAME.TAG.checkpoint-scrap" is being written or removed, and is worth nothing once its process is gone.
constexpr std::string_view kScrapSuffix = ".checkpoint-scrap";
constexpr std::size_t kTagDigits = 8;
/// ".NAME.checkpoint-aside" is a whole checkpoint, which is about to be replaced.
constexpr std::string_view kAsideSuffix = ".checkpoint-aside";

void check(const std::error_code& error, const fs::path& path, std::string_view action) {
  if (error) fail<Error>("{}: cannot {}: {}", path.string(), action, error.message());
}

fs::path without_final_slash(const fs::path& path) { return path.has_filename() ? path : path.parent_path(); }

void require_name(const fs::path& folder) {
  if (folder.empty()) fail<InputError>("the name of a checkpoint's folder cannot be empty");
}

/// An absolute path without links, whose last part is the folder's name.
fs::path resolve(const fs::path& folder) {
  require_name(folder);
  std::error_code error;
  fs::path resolved = fs::absolute(folder, error);
  if (!error) resolved = fs::weakly_canonical(resolved, error);
  if (error) fail<InputError>("{}: cannot use the folder: {}", folder.string(), error.message());
  return without_final_slash(resolved);
}

/// Also true for a link that leads nowhere, and for a name that cannot be looked at.
bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() != fs::file_type::not_found;
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  return names;
}

/// A new name each time, since a network file system may remember where an earlier one led.
fs::path scrap_of(const fs::path& folder) {
  return folder.parent_path() /
         fmt::format(".{}.{:0{}x}{}", folder.filename().string(), std::random_device()(), kTagDigits, kScrapSuffix);
}

fs::path aside_of(const fs::path& folder) {
  return folder.parent_path() / fmt::format(".{}{}", folder.filename().string(), kAsideSuffix);
}

/// `folder`, unless only a checkpoint that was set aside is left of it.
fs::path itself_or_aside(const fs::path& folder) {
  if (folder.empty() || is_taken(folder)) return folder;
  const fs::path aside = aside_of(resolve(folder));
  return is_taken(aside) ? aside : folder;
}

/// The NAME of ".NAME", followed by `tag_bytes` more and `suffix`.
std::optional<std::string> name_within(const std::string& hidden, std::size_t tag_bytes, std::string_view suffix) {
  const std::size_t around = 1 + tag_bytes + suffix.size();
  if (hidden.size() <= around || !hidden.starts_with('.') || !hidden.ends_with(suffix)) return std::nullopt;
  return hidden.substr(1, hidden.size() - around);
}

void move_folder(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  check(error, from, fmt::format("rename it to {}", to.filename().string()));
}

/// What stays, such as a file that is open on a network file system, goes with the next clearing.
void remove_scrap(const fs::path& scrap) {
  std::error_code ignored;
  fs::remove_all(scrap, ignored);
}

/// The folder loses its name before it loses a file.
void discard(const fs::path& folder, const fs::path& scrap) {
  move_folder(folder, scrap);
  sync_folder(scrap.parent_path());
  remove_scrap(scrap);
}

/// Of the checkpoint that is named `only`, or of all.
void clear_leftovers(const fs::path& parent, const std::optional<std::string>& only) {
  for (const std::string& hidden : names_in(parent)) {
    if (const auto name = name_within(hidden, 1 + kTagDigits, kScrapSuffix); name && (!only || name == only)) {
      remove_scrap(parent / hidden);
    }
    if (const auto name = name_within(hidden, 0, kAsideSuffix); name && (!only || name == only)) {
      if (is_taken(parent / *name)) {
        discard(parent / hidden, scrap_of(parent / *name));
      } else {
        move_folder(parent / hidden, parent / *name);
      }
    }
  }
}

void clear_leftovers_of(const fs::path& folder) { clear_leftovers(folder.parent_path(), folder.filename().string()); }

void create_synced(const fs::path& folder) {
  if (is_taken(folder)) return;
  create_synced(folder.parent_path());
  create_folder(folder);
  sync_folder(folder.parent_path());
}

bool is_signed(const fs::path& manifest) {
  if (!is_file(manifest)) return false;
  const InputFile file(manifest);
  std::string start(checkpoint::kSignature.size(), '\0');
  if (file.size() < std::ssize(start)) return false;
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start == checkpoint::kSignature;
}

void refuse_other_contents(const fs::path& folder, std::string_view action) {
  std::error_code ignored;
  const bool is_empty = fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored);
  if (is_taken(folder) && !is_empty && !is_checkpoint(folder)) {
    fail<InputError>("{}: this is not a checkpoint, so it will not be {}; move it away or choose another name",
                     folder.string(), action);
  }
  if (fs::equivalent(folder, ".", ignored)) {
    fail<InputError>("{}: this is the working directory, so it will not be {}; name a folder inside it",
                     folder.string(), action);
  }
}

}  // namespace

bool is_checkpoint(const fs::path& folder) {
  // Either sign will do, so that the loss of one file does not disguise a checkpoint.
  const fs::path found = itself_or_aside(folder);
  for (const std::string& name : names_in(found)) {
    if (name.starts_with(checkpoint::kStateFilePrefix) && name.ends_with(checkpoint::kTensorFileSuffix)) return true;
  }
  return is_signed(found / checkpoint::kManifestName);
}

void remove_checkpoint(const fs::path& folder) {
  // Of a link, only the link goes.
  std::error_code ignored;
  const fs::path named = without_final_slash(fs::absolute(folder, ignored));
  const fs::path target = fs::is_symlink(named, ignored) ? named : resolve(folder);
  clear_leftovers_of(target);
  refuse_other_contents(target, "removed");
  if (is_taken(target)) discard(target, scrap_of(target));
}

void clear_checkpoint_leftovers(const fs::path& parent) { clear_leftovers(resolve(parent), std::nullopt); }

namespace checkpoint {

fs::path locate(const fs::path& folder) {
  require_name(folder);
  std::error_code error;
  if (fs::path found = itself_or_aside(folder); fs::is_directory(found, error)) return found;
  fail<InputError>("{}: cannot read the checkpoint: {}", folder.string(), error ? error.message() : "not a folder");
}

StagedFolder::StagedFolder(const fs::path& folder) : target_(resolve(folder)), staged_(scrap_of(target_)) {
  clear_leftovers_of(target_);
  refuse_other_contents(target_, "replaced");
  create_synced(target_.parent_path());
  create_folder(staged_);
}

StagedFolder::~StagedFolder() { remove_scrap(staged_); }

void StagedFolder::commit() {
  sync_folder(staged_);
  refuse_other_contents(target_, "replaced");  // Again: writing may have taken minutes.
  if (!is_taken(target_)) {
    move_folder(staged_, target_);
  } else if (::renameat2(AT_FDCWD, staged_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
    // NFS and Lustre cannot swap two names. Between these renames, locate() finds the old checkpoint.
    move_folder(target_, aside_of(target_));
    try {
      move_folder(staged_, target_);
    } catch (const Error&) {
      move_folder(aside_of(target_), target_);
      throw;
    }
    sync_folder(target_.parent_path());
    move_folder(aside_of(target_), staged_);
  }
  sync_folder(target_.parent_path());
}

}  // namespace checkpoint
}  // namespace fp8train
