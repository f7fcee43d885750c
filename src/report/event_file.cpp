// A file is a series of TFRecords, each of which holds one `Event` message of TensorFlow's event.proto.
#include "report/event_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstring>
#include <optional>
#include <system_error>
#include <vector>

#include "core/check.hpp"
#include "io/files.hpp"

namespace fp8train::report {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

// TensorBoard reads a folder's files in the order of their names. A time in seconds goes between these two.
constexpr std::string_view kNamePrefix = "events.out.tfevents.";
constexpr std::string_view kNameSuffix = ".fp8train";

enum class Wire : std::uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

constexpr char key(int field, Wire wire) { return static_cast<char>(field << 3 | static_cast<int>(wire)); }

constexpr char kEventWallTime = key(1, Wire::Fixed64);
constexpr char kEventStep = key(2, Wire::Varint);
constexpr char kEventFileVersion = key(3, Wire::Bytes);
constexpr char kEventSummary = key(5, Wire::Bytes);
constexpr char kEventSessionLog = key(7, Wire::Bytes);
constexpr char kSummaryValue = key(1, Wire::Bytes);
constexpr char kValueTag = key(1, Wire::Bytes);
constexpr char kValueNumber = key(2, Wire::Fixed32);
constexpr char kSessionStatus = key(1, Wire::Varint);
constexpr std::uint64_t kStatusStart = 1;

// A varint has seven bits in each byte, the lowest first.
constexpr int kVarintBits = 7;
constexpr unsigned kVarintContinues = 0x80;

constexpr auto kCrcTable = [] {
  constexpr std::uint32_t kCastagnoli = 0x82f63b78;
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * kCastagnoli);
    table[byte] = crc;
  }
  return table;
}();

template <class Number>
std::string fixed(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= kVarintContinues; number >>= kVarintBits) bytes += static_cast<char>(number | kVarintContinues);
  return bytes + static_cast<char>(number);
}

std::string sized(std::string_view bytes) { return varint(bytes.size()).append(bytes); }

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string event_of(std::int64_t step, char kind, std::string_view content) {
  return kEventWallTime + fixed(seconds_now()) + kEventStep + varint(step) + kind + sized(content);
}

std::string record_of(std::string_view event) {
  const std::string length = fixed<std::uint64_t>(event.size());
  return length + fixed(masked_crc(length)).append(event) + fixed(masked_crc(event));
}

fs::path file_of(const fs::path& folder, std::int64_t time) {
  return folder / fmt::format("{}{:010}{}", kNamePrefix, time, kNameSuffix);
}

/// The times in the names of this program's files.
std::vector<std::int64_t> list_times(const fs::path& folder) {
  std::vector<std::int64_t> times;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kNamePrefix)) continue;
    std::uint32_t time = 0;
    std::from_chars(name.data() + kNamePrefix.size(), name.data() + name.size(), time);
    if (entry.path() == file_of(folder, time)) times.push_back(time);
  }
  if (error) fail<Error>("cannot list {}: {}", folder.string(), error.message());
  return times;
}

}  // namespace

std::uint32_t masked_crc(std::string_view bytes) {
  constexpr int kRotation = 15;
  constexpr std::uint32_t kOffset = 0xa282ead8;
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) crc = kCrcTable[static_cast<std::uint8_t>(crc ^ byte)] ^ (crc >> 8);
  return std::rotr(~crc, kRotation) + kOffset;
}

EventFile::EventFile(const fs::path& folder, std::int64_t last_step) {
  create_folder(folder);
  auto time = static_cast<std::int64_t>(seconds_now());
  for (const std::int64_t earlier : list_times(folder)) {
    if (last_step == 0) remove_file(file_of(folder, earlier));
    time = std::max(time, earlier + 1);
  }
  path_ = file_of(folder, time);
  file_.open(path_, std::ios::binary);
  append(event_of(0, kEventFileVersion, "brain.Event:2"));
  // The purge event, as PyTorch's SummaryWriter writes it for `purge_step`. TensorBoard drops all from this step on.
  append(event_of(last_step + 1, kEventSessionLog, kSessionStatus + varint(kStatusStart)));
}

void EventFile::add(std::int64_t step, std::span<const Scalar> scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars)
    summary += kSummaryValue + sized(kValueTag + sized(tag) + kValueNumber + fixed(static_cast<float>(value)));
  append(event_of(step, kEventSummary, summary));
}

void EventFile::append(std::string_view event) {
  if (!(file_ << record_of(event) << std::flush))
    fail<Error>("cannot write {}: {}", path_.string(), std::generic_category().message(errno));
}

}  // namespace fp8train::report
