#include "io/encoding.hpp"

#include <iconv.h>

#include <array>
#include <cctype>
#include <cerrno>
#include <utility>

#include "core/check.hpp"

namespace fp8train {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kLongestMark = 4;

/// UTF-32LE comes before UTF-16LE, whose mark is the start of its own.
constexpr std::pair<std::string_view, std::string_view> kByteOrderMarks[] = {{"\xEF\xBB\xBF", "UTF-8"},
                                                                             {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                                             {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                                             {"\xFF\xFE", "UTF-16LE"},
                                                                             {"\xFE\xFF", "UTF-16BE"}};

/// Null for an unknown encoding. To iconv, a name without letters or digits would mean that of the locale.
std::shared_ptr<void> converter_from(const std::string& encoding) {
  if (std::isalnum(static_cast<unsigned char>(encoding[0])) == 0 || encoding.find('\0') != std::string::npos)
    return nullptr;
  iconv_t converter = ::iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return nullptr;
  return {converter, ::iconv_close};
}

}  // namespace

bool is_known_encoding(const std::string& name) { return converter_from(name) != nullptr; }

TextDecoder::TextDecoder(std::string name, std::string encoding, std::string advice)
    : name_(std::move(name)), encoding_(encoding.empty() ? "UTF-8" : std::move(encoding)), advice_(std::move(advice)) {}

std::string TextDecoder::push(std::string_view bytes) {
  pending_.append(bytes);
  return decode(/*at_end=*/false);
}

void TextDecoder::open_converter() {
  for (const auto& [mark, encoding] : kByteOrderMarks) {
    if (!pending_.starts_with(mark)) continue;
    pending_.erase(0, mark.size());
    encoding_ = encoding;
    advice_ = "its byte order mark names that encoding, so the file is damaged or mixes two";
    break;
  }
  converter_ = converter_from(encoding_);
  if (!converter_) fail<InputError>("{}: iconv does not know the encoding '{}'; see 'iconv -l'", name_, encoding_);
}

std::string TextDecoder::decode(bool at_end) {
  if (!converter_) {
    if (pending_.size() < kLongestMark && !at_end) return {};
    open_converter();
  }
  std::string text;
  char* in = pending_.data();
  std::size_t left = pending_.size();
  // Returns iconv's error, or 0. A null input flushes a letter that an encoding holds back for a combining accent.
  const auto convert = [&](char** input) {
    std::array<char, 1 << 15> buffer;
    char* out = buffer.data();
    std::size_t room = buffer.size();
    const int error = ::iconv(converter_.get(), input, &left, &out, &room) == SIZE_MAX ? errno : 0;
    append({buffer.data(), out}, text);
    return error;
  };
  int error = E2BIG;
  while (error == E2BIG && !fault_) error = convert(&in);
  if (error == 0 && at_end) convert(nullptr);
  if (error == EILSEQ) set_fault(fmt::format("this is not valid {}", encoding_));
  if (error == EINVAL && at_end) set_fault(fmt::format("the {} text ends inside a character", encoding_));
  pending_.erase(0, pending_.size() - left);
  if (fault_ && text.empty()) throw InputError(*fault_);
  return text;
}

void TextDecoder::append(std::string_view decoded, std::string& text) {
  constexpr std::string_view kBeyondUnicode = "\xF4\x90";  // U+110000 and above, which glibc lets through.
  for (std::size_t i = 0; i < decoded.size() && !fault_; ++i) {
    const char c = decoded[i];
    if (std::exchange(after_return_, c == '\r') && c == '\n') continue;
    if (c == '\0') {
      set_fault(fmt::format("there is a zero byte, so this is not {} text", encoding_));
    } else if (static_cast<unsigned char>(c) >= 0xF4 && decoded.substr(i) >= kBeyondUnicode) {
      set_fault(fmt::format("this is not valid {}", encoding_));
    } else {
      text += c == '\r' ? '\n' : c;
      if (text.back() == '\n') ++line_;
    }
  }
}

void TextDecoder::set_fault(std::string_view cause) {
  if (!fault_) fault_ = fmt::format("{}:{}: {}; {}", name_, line_, cause, advice_);
}

std::string decode_text(std::string_view bytes, std::string name) {
  TextDecoder decoder(std::move(name));
  std::string text = decoder.push(bytes);
  for (std::string rest; !(rest = decoder.finish()).empty();) text += rest;
  return text;
}

}  // namespace fp8train
