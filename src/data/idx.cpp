#include "data/idx.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>

#include "core/check.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

constexpr std::size_t kWordBytes = 4;
constexpr unsigned char kUnsignedBytes = 0x08;

std::vector<std::int64_t> read_shape(std::string_view head, const std::string& name) {
  if (head.size() < kWordBytes || head[0] != 0 || head[1] != 0) fail<InputError>("{}: this is not an IDX file", name);
  if (const auto type = static_cast<unsigned char>(head[2]); type != kUnsignedBytes)
    fail<InputError>("{}: the IDX type is {:#04x}, and only unsigned bytes ({:#04x}) are supported", name, type,
                     kUnsignedBytes);
  std::vector<std::int64_t> shape(static_cast<unsigned char>(head[3]));
  for (std::int64_t& length : shape) {
    head.remove_prefix(kWordBytes);
    if (head.size() < kWordBytes) fail<InputError>("{}: the file is cut off in its header; fetch it again", name);
    std::uint32_t word = 0;
    std::memcpy(&word, head.data(), sizeof(word));
    length = be32toh(word);
  }
  return shape;
}

}  // namespace

IdxArray read_idx(const std::filesystem::path& path) {
  const std::string name = path.string();
  ByteStream stream(path);
  std::string chunk = stream.next();  // The longest header is far shorter.
  IdxArray array{.shape = read_shape(chunk, name)};
  std::int64_t count = 1;
  for (const std::int64_t length : array.shape) count = std::min(count * length, kMaxIdxValues + 1);
  if (count > kMaxIdxValues) fail<InputError>("{}: the header announces more than {} values", name, kMaxIdxValues);

  // Memory grows with what arrives, and not with what the header claims.
  chunk.erase(0, kWordBytes * (1 + array.shape.size()));
  do {
    if (std::ssize(array.values) + std::ssize(chunk) > count)
      fail<InputError>("{}: there are more than the {} values that the header announces", name, count);
    array.values.insert(array.values.end(), chunk.begin(), chunk.end());
    chunk = stream.next();
  } while (!chunk.empty());
  if (std::ssize(array.values) < count)
    fail<InputError>("{}: the file is cut off after {} of {} values; fetch it again", name, array.values.size(), count);
  return array;
}

}  // namespace fp8train
