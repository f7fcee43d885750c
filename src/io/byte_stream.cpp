#include "io/byte_stream.hpp"

#include <fcntl.h>
#include <zlib.h>

#include "core/check.hpp"

namespace fp8train {

ByteStream::ByteStream(const std::filesystem::path& path)
    : file_(path), stream_(gzdopen(::fcntl(file_.descriptor(), F_DUPFD_CLOEXEC, 0), "rb"), gzclose) {
  if (!stream_) fail<InputError>("{}: cannot read it: too many files are open", path.string());
}

std::int64_t ByteStream::bytes_read() const { return gzoffset(stream_.get()); }

std::string ByteStream::next() {
  std::string chunk(1 << 16, '\0');
  chunk.resize(std::max(gzread(stream_.get(), chunk.data(), chunk.size()), 0));
  if (!chunk.empty()) return chunk;

  int status = Z_OK;
  std::string_view reason = gzerror(stream_.get(), &status);
  if (const auto colon = reason.find(": "); colon != std::string_view::npos)
    reason.remove_prefix(colon + 2);  // "<fd:N>"
  const std::string name = file_.path();
  if (status == Z_BUF_ERROR) fail<InputError>("{}: the gzip file is cut off; fetch or compress it again", name);
  if (status == Z_DATA_ERROR)
    fail<InputError>("{}: the gzip file is damaged ({}); fetch or compress it again", name, reason);
  if (status != Z_OK) fail<InputError>("{}: cannot read it: {}", name, reason);
  if (gzdirect(stream_.get()) == 0) check_gzip_end();
  return chunk;
}

/// gzread() silently drops what follows the last gzip member, such as rows that were appended as plain text. An intact
/// file is read to its end, and ends in the unpacked size of that member.
void ByteStream::check_gzip_end() const {
  std::uint32_t last_size = 0;
  file_.read(file_.size() - std::int64_t{sizeof(last_size)}, std::as_writable_bytes(std::span(&last_size, 1)));
  if (bytes_read() < file_.size() || last_size > gztell(stream_.get()))
    fail<InputError>("{}: the gzip file is damaged (it does not end where its data does); fetch or compress it again",
                     file_.path().string());
}

}  // namespace fp8train
