// Which folders are checkpoints, and so may be replaced or removed.
#include <system_error>

#include "core/check.hpp"
#include "engine/checkpoint/files.hpp"
#include "io/files.hpp"
#include "io/staged_folder.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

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

fs::path itself_or_aside(const fs::path& folder) {
  return folder.empty() || is_taken(folder) ? folder : find_published(resolve(folder));
}

bool is_signed(const fs::path& manifest) {
  return is_file(manifest) && read_start(manifest, std::ssize(checkpoint::kSignature)) == checkpoint::kSignature;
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
  refuse_other_contents(target, "removed");
  remove_published(target);
}

namespace checkpoint {

fs::path locate(const fs::path& folder) {
  require_name(folder);
  std::error_code error;
  if (fs::path found = itself_or_aside(folder); fs::is_directory(found, error)) return found;
  fail<InputError>("{}: cannot read the checkpoint: {}", folder.string(), error ? error.message() : "not a folder");
}

fs::path replaceable(const fs::path& folder) {
  fs::path resolved = resolve(folder);
  refuse_other_contents(resolved, "replaced");
  return resolved;
}

}  // namespace checkpoint
}  // namespace fp8train
