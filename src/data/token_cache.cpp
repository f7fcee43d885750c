#include "data/token_cache.hpp"

#include <chrono>
#include <optional>

#include "core/check.hpp"
#include "io/environment.hpp"
#include "io/http.hpp"
#include "io/lock.hpp"
#include "io/temporary_folder.hpp"

namespace fp8train::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".tokens";

/// Removes token files, and the locks and parts that killed processes left, once they are old and not in use.
void prune(const fs::path& folder) {
  const auto oldest = fs::file_time_type::clock::now() - std::chrono::days(kCacheDays);
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator(); entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().string().find(kExtension) == std::string::npos) continue;
    if (fs::last_write_time(path, error) < oldest && !error && !FileLock(path, FileLock::On::ExistingFile).is_busy())
      fs::remove(path, error);
  }
}

std::shared_ptr<const TokenFile> open_current(const CacheRequest& request, const fs::path& path) {
  std::shared_ptr<const TokenFile> file = TokenFile::open(path);
  if (!file || !request.is_current(*file)) return nullptr;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return file;
}

std::shared_ptr<const TokenFile> write_and_open(const CacheRequest& request, const fs::path& path) {
  request.write(path);
  if (auto file = TokenFile::open(path)) return file;
  fail<Error>("{}: cannot map the file that was just written", path.string());
}

std::shared_ptr<const TokenFile> through_cache(const CacheRequest& request) {
  const fs::path path = request.folder / fmt::format("{:016x}{}", request.key, kExtension);
  if (auto file = open_current(request, path)) return file;

  std::error_code ignored;
  if (!fs::exists(request.folder, ignored)) {
    create_folder(request.folder);
    fs::permissions(request.folder, fs::perms::owner_all, ignored);  // Tokens are as private as their text.
  }
  const fs::path lock_path = path.string() + ".lock";
  FileLock lock(lock_path, FileLock::On::CreatedFile);
  if (lock.is_busy()) {
    request.on_info("waiting for another process, which is tokenizing the same data");
    lock.wait();
  }
  auto file = open_current(request, path);
  if (!file) {
    if (lock.is_held()) AtomicFile::remove_leftovers(path);
    prune(request.folder);
    file = write_and_open(request, path);
  }
  fs::remove(lock_path, ignored);  // Whoever comes later finds the file, and needs no lock.
  return file;
}

/// The mapping outlives the file's name.
std::shared_ptr<const TokenFile> through_temporary_folder(const CacheRequest& request) {
  std::optional<TemporaryFolder> folder;
  try {
    folder.emplace();
  } catch (const Error& error) {
    fail<Error>("{}; set FP8TRAIN_CACHE to a folder with room for the tokens", error.what());
  }
  return write_and_open(request, folder->path() / fmt::format("data{}", kExtension));
}

}  // namespace

std::shared_ptr<const TokenFile> open_or_write(const CacheRequest& request) {
  try {
    if (!request.folder.empty()) return through_cache(request);
  } catch (const InputError&) {
    throw;
  } catch (const DownloadError&) {
    throw;
  } catch (const Error& error) {
    request.on_warning(
        fmt::format("{}; tokenizing without the cache, which FP8TRAIN_CACHE can move to another folder", error.what()));
  }
  return through_temporary_folder(request);
}

fs::path default_token_cache() {
  const fs::path cache = own_cache_folder();
  return cache.empty() ? cache : cache / "tokens";
}

}  // namespace fp8train::data
