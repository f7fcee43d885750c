#include "data/text_stream.hpp"

#include <algorithm>
#include <utility>

#include "core/check.hpp"

namespace fp8train::data {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  std::string_view problem;
};

constexpr std::string_view kArrow =
    "this is an Arrow file; convert it to JSON Lines, as Hugging Face's Dataset.to_json() does";

constexpr Signature kSignatures[] = {
    {"PAR1", "this is a Parquet file; convert it to JSON Lines, as Hugging Face's Dataset.to_json() does"},
    {"ARROW1", kArrow},
    {"\xFF\xFF\xFF\xFF", kArrow},
    {"PK\x03\x04", "this is an Excel workbook or another zip archive; save the sheet as CSV, or unpack the archive"},
    {"\xD0\xCF\x11\xE0", "this is an Excel workbook or another Office file; save the sheet as CSV"},
    {"\x28\xB5\x2F\xFD", "this is compressed with zstd; unpack it, or use gzip"},
    {"\xFD\x37\x7A\x58\x5A\0"sv, "this is compressed with xz; unpack it, or use gzip"},
    {"BZh91AY&SY", "this is compressed with bzip2; unpack it, or use gzip"},
    {"\x1F\x8B", "this is gzipped twice; unpack it once"},
    {"%PDF-", "this is a PDF file; extract its text"},
    {"version https://git-lfs", "this is a Git LFS pointer, in place of the data that 'git lfs pull' fetches"},
};

}  // namespace

TextStream::TextStream(const std::filesystem::path& path, const std::string& encoding)
    : bytes_(path),
      name_(path.string()),
      decoder_(name_, encoding,
               "set the key 'encoding' to the file's own, such as windows-1252 or utf-16le, or save it as UTF-8") {
  const std::string head = bytes_.next();
  for (const Signature& signature : kSignatures) {
    if (head.starts_with(signature.start)) reject(signature.problem);
  }
  buffer_ = decoder_.push(head);
  if (buffer_.empty()) more();
}

bool TextStream::more() {
  if (text().size() > kMaxRowBytes)
    reject(fmt::format("the row that starts here has more than {} MiB; is a quote or a bracket left open?",
                       kMaxRowBytes >> 20));
  buffer_.erase(0, std::exchange(skipped_, 0));
  for (;;) {
    const std::string bytes = bytes_.next();
    const std::string decoded = bytes.empty() ? decoder_.finish() : decoder_.push(bytes);
    buffer_ += decoded;
    if (!decoded.empty() || bytes.empty()) return !decoded.empty();
  }
}

bool TextStream::reaches(std::size_t index) {
  while (skipped_ + index >= buffer_.size()) {
    if (!more()) return false;
  }
  return true;
}

std::size_t TextStream::line_length() {
  for (std::size_t searched = 0;;) {
    if (const std::size_t end = text().find('\n', searched); end != std::string_view::npos) return end;
    searched = text().size();
    if (!more()) return searched;
  }
}

void TextStream::skip(std::size_t bytes) {
  const std::string_view passed = text().substr(0, bytes);
  for (std::size_t at = 0; (at = passed.find('\n', at)) != std::string_view::npos; ++at) ++line_;
  skipped_ += passed.size();
}

void TextStream::reject(std::string_view problem) const { fail<InputError>("{}:{}: {}", name_, line_, problem); }

}  // namespace fp8train::data
