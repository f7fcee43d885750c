#include "io/known_file.hpp"

#include <xxhash.h>

#include "core/check.hpp"
#include "hub/download.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

bool is_sound(const KnownFile& file, std::string_view content) {
  return std::ssize(content) == file.bytes && XXH64(content.data(), content.size(), 0) == file.checksum;
}

std::string sound_download(const KnownFile& file, const std::string& url, const HubOptions& options) {
  if (options.offline) throw DownloadError(kOfflineReason);
  std::string content;
  download(
      file.name, {.url = url, .on_body = [&](std::string_view piece) { content += piece; }, .size = file.bytes},
      [&] { content.clear(); }, options);
  if (!is_sound(file, content))
    fail<DownloadError>("the {} bytes that arrived have the wrong checksum", content.size());
  return content;
}

}  // namespace

std::filesystem::path fetch_known_file(const KnownFile& file, const std::string& url,
                                       const std::filesystem::path& folder, const HubOptions& options) {
  std::filesystem::path path = folder / file.name;
  if (is_file(path)) {
    if (InputFile(path).size() == file.bytes && is_sound(file, read_file(path))) return path;
    if (options.on_warning) options.on_warning(fmt::format("{} is damaged; downloading it again", path.string()));
  }
  const std::string source = fmt::format("{}{}{}", url, url.ends_with('/') ? "" : "/", file.name);
  try {
    const std::string content = sound_download(file, source, options);
    create_folder(folder);
    write_file(path, content);
  } catch (const Error& error) {
    fail<DownloadError>("cannot download {}: {}", source, error.what());
  }
  return path;
}

}  // namespace fp8train
