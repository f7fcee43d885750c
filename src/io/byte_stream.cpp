#include "io/byte_stream.hpp"

#include <zlib.h>

#include <algorithm>
#include <functional>
#include <new>

#include "core/check.hpp"

namespace fp8train {

/// Reads gzip members, one after another. zlib's gzread() would silently drop whatever else follows them, such as rows
/// that were appended as plain text.
class Inflater {
 public:
  Inflater(std::string name, std::function<std::string()> read) : name_(std::move(name)), read_(std::move(read)) {
    if (inflateInit2(&stream_, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() { inflateEnd(&stream_); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  std::string next() {
    std::string output(ByteStream::kChunkSize, '\0');
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = ByteStream::kChunkSize;
    while (stream_.avail_out > 0 && fault_.empty() && advance()) {
    }
    output.resize(ByteStream::kChunkSize - stream_.avail_out);
    if (output.empty() && !fault_.empty()) fail<InputError>("{}: {}; fetch or compress it again", name_, fault_);
    return output;
  }

 private:
  static constexpr int kGzipWindowBits = MAX_WBITS + 16;

  bool advance() {
    if (stream_.avail_in == 0) {
      input_ = read_();
      stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
      stream_.avail_in = input_.size();
    }
    if (status_ == Z_STREAM_END) {
      if (stream_.avail_in == 0) return false;
      inflateReset(&stream_);
    }
    status_ = inflate(&stream_, Z_NO_FLUSH);
    if (status_ == Z_BUF_ERROR) {
      fault_ = "the gzip file is cut off";
    } else if (status_ != Z_OK && status_ != Z_STREAM_END) {
      fault_ = fmt::format("the gzip file is damaged ({})", stream_.msg != nullptr ? stream_.msg : zError(status_));
    }
    return true;
  }

  std::string name_;
  std::function<std::string()> read_;
  z_stream stream_{};
  int status_ = Z_OK;
  std::string input_;
  std::string fault_;
};

ByteStream::ByteStream(const std::filesystem::path& path) : file_(path) {
  if (read_stored().starts_with(kGzipStart))
    inflater_ = std::make_unique<Inflater>(path.string(), [this] { return read_stored(); });
  offset_ = 0;
}

ByteStream::~ByteStream() = default;

std::string ByteStream::read_stored() {
  std::string bytes(std::min(kChunkSize, file_.size() - offset_), '\0');
  file_.read(offset_, std::as_writable_bytes(std::span(bytes)));
  offset_ += std::ssize(bytes);
  return bytes;
}

std::string ByteStream::next() { return inflater_ ? inflater_->next() : read_stored(); }

}  // namespace fp8train
