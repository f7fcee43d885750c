#include "io/zip.hpp"

#include <unistd.h>
#include <zip.h>

#include <mutex>
#include <utility>
#include <vector>

#include "core/check.hpp"
#include "io/stored_tensor.hpp"

namespace fp8train {
namespace {

struct ZipArchive {
  std::filesystem::path path;
  std::unique_ptr<zip_t, decltype(&zip_discard)> handle{nullptr, zip_discard};
  std::mutex mutex;  ///< libzip serves one thread at a time.
};

class ZipEntry final : public ByteSource {
 public:
  ZipEntry(std::shared_ptr<ZipArchive> archive, const zip_stat_t& status)
      : archive_(std::move(archive)), status_(status) {}

  const std::filesystem::path& path() const override { return archive_->path; }
  std::int64_t size() const override { return static_cast<std::int64_t>(status_.size); }

  void read(std::int64_t offset, std::span<std::byte> bytes) const override {
    if (bytes.empty()) return;  // libzip 1.7 crashes on a seek in an empty entry.
    const std::scoped_lock lock(archive_->mutex);
    const Stream stream = open();
    if (zip_fseek(stream.get(), offset, SEEK_SET) != 0 ||
        zip_fread(stream.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
      fail_to_read(zip_file_strerror(stream.get()));
  }

  /// libzip compares the checksum once a read finds the end. Under set_crc32_options(False), torch.save writes zero in
  /// its place, and then only the entry's length can be checked.
  void verify(std::span<std::byte> buffer) const {
    if (status_.crc == 0) return size() > 0 ? read(size() - 1, buffer.first(1)) : void();
    const Stream stream = open();
    for (zip_int64_t count = 1; count > 0;) {
      count = zip_fread(stream.get(), buffer.data(), buffer.size());
      if (count < 0) fail_to_read(zip_file_strerror(stream.get()));
    }
  }

 private:
  using Stream = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

  Stream open() const {
    Stream stream(zip_fopen_index(archive_->handle.get(), status_.index, 0), zip_fclose);
    if (!stream) fail_to_read(zip_strerror(archive_->handle.get()));
    return stream;
  }

  [[noreturn]] void fail_to_read(std::string_view reason) const {
    fail_malformed(*this,
                   fmt::format("its entry '{}' cannot be read ({}); download or copy it again", status_.name, reason));
  }

  std::shared_ptr<ZipArchive> archive_;
  zip_stat_t status_;
};

std::shared_ptr<ZipArchive> open_archive(const InputFile& file) {
  auto archive = std::make_shared<ZipArchive>();
  archive->path = file.path();
  const int descriptor = file.duplicate_descriptor();
  int error = 0;
  archive->handle.reset(zip_fdopen(descriptor, 0, &error));
  if (archive->handle) return archive;
  ::close(descriptor);
  if (error == ZIP_ER_MEMORY) throw std::bad_alloc();
  fail<InputError>(
      "{}: the file is cut off or damaged: its {} bytes do not end in a valid ZIP directory; download or "
      "copy it again",
      file.path().string(), file.size());
}

}  // namespace

ZipEntries open_zip(const InputFile& file) {
  const std::shared_ptr<ZipArchive> archive = open_archive(file);
  zip_t* const handle = archive->handle.get();
  ZipEntries entries;
  std::vector<std::byte> buffer(1 << 20);
  std::uint64_t unclaimed = file.size();  // Entries that overlap could make verifying them take quadratic time.
  for (zip_int64_t index = 0; index < zip_get_num_entries(handle, 0); ++index) {
    zip_stat_t status;
    if (zip_stat_index(handle, index, 0, &status) != 0) fail_malformed(file, zip_strerror(handle));
    if (status.comp_method != ZIP_CM_STORE)
      fail<InputError>("{}: the archive is compressed, which is not supported; load it in PyTorch and save it again",
                       file.path().string());
    if (status.size != status.comp_size || __builtin_sub_overflow(unclaimed, status.size, &unclaimed))
      fail_malformed(file, "the sizes in its ZIP directory do not fit it");
    const auto entry = std::make_shared<const ZipEntry>(archive, status);
    entry->verify(buffer);
    entries.emplace(status.name, entry);
  }
  return entries;
}

}  // namespace fp8train
