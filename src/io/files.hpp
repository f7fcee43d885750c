// Reading files with errors that name them, and writing files that are either complete or absent.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fp8train {

/// Bytes that can be read at any offset: a file, or an entry of an archive.
class ByteSource {
 public:
  ByteSource() = default;
  virtual ~ByteSource() = default;
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;

  virtual const std::filesystem::path& path() const = 0;
  virtual std::int64_t size() const = 0;
  /// Fills `bytes` from `offset` on, or throws InputError. Several threads may read at once.
  virtual void read(std::int64_t offset, std::span<std::byte> bytes) const = 0;

  /// `count` bytes from `offset` on, or as many as there are.
  std::string read_string(std::int64_t offset, std::int64_t count) const;
};

/// A regular file that is open for reading. It keeps its contents even if its name is replaced or removed.
class InputFile final : public ByteSource {
 public:
  /// Throws InputError if the path is missing, unreadable or not a regular file.
  explicit InputFile(std::filesystem::path path);
  ~InputFile() override;

  const std::filesystem::path& path() const override { return path_; }
  std::int64_t size() const override { return size_; }
  void read(std::int64_t offset, std::span<std::byte> bytes) const override;

  /// Another descriptor of the same file, for a library that closes it.
  int duplicate_descriptor() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::int64_t size_ = 0;
};

/// Whether a path leads to a regular file, through links or not.
bool is_file(const std::filesystem::path& path);

/// Whether anything has this name. Also true for a link that leads nowhere, and for a name that cannot be looked at.
bool is_taken(const std::filesystem::path& path);

/// What a folder holds, as far as it can be listed.
std::vector<std::string> names_in(const std::filesystem::path& folder);

/// Up to `count` bytes from the start of a regular file. Throws InputError.
std::string read_start(const std::filesystem::path& path, std::int64_t count);

/// The bytes of a file or a pipe. Throws InputError, also as soon as there are known to be more than `max_bytes`.
std::string read_file(const std::filesystem::path& path,
                      std::size_t max_bytes = std::numeric_limits<std::size_t>::max());

/// Writes under a temporary name, and takes the real one on commit(). Until then an earlier file of that name is
/// untouched. Failures throw Error, here and below, and a full disk DiskFullError.
class AtomicFile {
 public:
  /// What becomes of the bytes without a commit.
  enum class Unfinished {
    Discard,
    Resume,  ///< They stay in NAME.incomplete, where the next such file goes on. Only one may be open at a time.
  };

  /// The folder must exist.
  explicit AtomicFile(std::filesystem::path path, Unfinished unfinished = Unfinished::Discard);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Appends, without buffering.
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  std::int64_t size() const;
  void clear();

  /// Syncs the contents, renames the file and syncs its folder.
  void commit();

  /// Removes what killed processes left of their attempts at `path`. No one else may be writing it.
  static void remove_leftovers(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  Unfinished unfinished_;
  int descriptor_ = -1;
};

/// Replaces a file through an AtomicFile.
void write_file(const std::filesystem::path& path, std::string_view content);

/// Creates a folder and its parents, unless they exist. Throws Error.
void create_folder(const std::filesystem::path& path);

/// Makes the names in a folder survive a power cut, where the file system can. Throws Error if the disk fails.
void sync_folder(const std::filesystem::path& path);

/// Renames a file or a folder. Throws Error.
void rename_path(const std::filesystem::path& from, const std::filesystem::path& to);

/// Removes a file, if there is one. Throws Error.
void remove_file(const std::filesystem::path& path);

/// Replaces a leading `~` with the home folder. Throws InputError with a sentence that lacks only its subject.
std::filesystem::path with_home(const std::string& path);
/// The same, with `subject` at the start of the error.
std::filesystem::path with_home(const std::string& path, std::string_view subject);

/// Whether a name from an untrusted source is a relative path that cannot lead out of its folder.
bool stays_inside_folder(std::string_view name);

/// Only for files that are replaced, and never changed in place. It holds a shared flock, where the file system has
/// those, so that a process on another machine can tell that the file is in use.
class MappedFile {
 public:
  /// Null if the file is absent, empty or cannot be mapped.
  static std::shared_ptr<const MappedFile> open(const std::filesystem::path& path);

  MappedFile() = default;
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const unsigned char> bytes() const { return bytes_; }
  /// Stops a part, which starts on a page, from counting as this process's memory until it is read again.
  void release(std::span<const unsigned char> part) const;

 private:
  int descriptor_ = -1;
  std::span<unsigned char> bytes_;
};

}  // namespace fp8train
