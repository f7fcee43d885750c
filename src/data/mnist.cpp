#include "data/mnist.hpp"

#include <endian.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "hub/download.hpp"
#include "io/byte_stream.hpp"
#include "io/environment.hpp"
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

namespace fs = std::filesystem;

constexpr std::int64_t kPixels = Digits::kSide * Digits::kSide;
constexpr const char* kMirror = "https://ossci-datasets.s3.amazonaws.com/mnist";
constexpr std::array kFiles{
    KnownFile{"t10k-images-idx3-ubyte.gz", 1'648'877, 0x0da083a169022968},
    KnownFile{"t10k-labels-idx1-ubyte.gz", 4'542, 0x856c235d54372187},
    KnownFile{"train-images-idx3-ubyte.gz", 9'912'422, 0x497d13591dca4fa7},
    KnownFile{"train-labels-idx1-ubyte.gz", 28'881, 0x560106071d1dc2d6},
};

/// What each grey level is to a model.
constexpr auto kInputs = [] {
  constexpr float kMean = 0.1307F;
  constexpr float kDeviation = 0.3081F;
  std::array<float, 256> inputs{};
  for (int level = 0; level < std::ssize(inputs); ++level)
    inputs[level] = (static_cast<float>(level) / 255 - kMean) / kDeviation;
  return inputs;
}();

/// Some archives unpack "train-images-idx3-ubyte" as "train-images.idx3-ubyte".
fs::path find_idx(const fs::path& folder, const std::string& subject, int dimensions) {
  const auto name = [&](char separator, std::string_view end) {
    return fmt::format("{}{}idx{}-ubyte{}", subject, separator, dimensions, end);
  };
  for (const std::string& candidate : {name('-', ".gz"), name('-', ""), name('.', "")}) {
    if (is_file(folder / candidate)) return folder / candidate;
  }
  fail<InputError>("{} has no {}, plain or with .gz; name the folder of MNIST's four files", folder.string(),
                   name('-', ""));
}

Digits read_digits(const fs::path& folder, const std::string& split) {
  const std::string images_file = find_idx(folder, split + "-images", 3);
  const std::string labels_file = find_idx(folder, split + "-labels", 1);
  IdxArray images = read_idx(images_file);
  if (images.values.empty() || images.shape.size() != 3 || images.shape[1] != Digits::kSide ||
      images.shape[2] != Digits::kSide) {
    fail<InputError>("{0}: expected one or more images of {1} by {1} pixels, but the shape is {2}", images_file,
                     Digits::kSide, describe(images.shape));
  }
  IdxArray labels = read_idx(labels_file);
  if (labels.shape != Shape{images.shape[0]}) {
    fail<InputError>("{}: expected a label for each of {} images, but the shape is {}", labels_file, images.shape[0],
                     describe(labels.shape));
  }
  const auto bad = std::ranges::find_if(labels.values, [](int label) { return label >= Digits::kClasses; });
  if (bad != labels.values.end())
    fail<InputError>("{}: the label at index {} is {}, which is no digit", labels_file, bad - labels.values.begin(),
                     *bad);
  return {.pixels = std::move(images.values), .classes = std::move(labels.values)};
}

void require_batch(const Digits& digits, std::span<const std::int64_t> batch) {
  if (std::ssize(digits.pixels) != digits.size() * kPixels)
    fail<UsageError>("Digits: {} pixels do not make {} images", digits.pixels.size(), digits.size());
  for (const std::int64_t index : batch) {
    if (index < 0 || index >= digits.size())
      fail<UsageError>("Digits: there is no image {} among {}", index, digits.size());
  }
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

Tensor Digits::images(const Device& device, std::span<const std::int64_t> batch) const {
  require_batch(*this, batch);
  std::vector<float> values(batch.size() * kPixels);
  float* to = values.data();
  for (const std::int64_t index : batch) {
    const std::uint8_t* from = &pixels[index * kPixels];
    to = std::transform(from, from + kPixels, to, [](std::uint8_t level) { return kInputs[level]; });
  }
  return Tensor::from_host(device, {std::ssize(batch), kSide, kSide, 1}, values);
}

Tensor Digits::labels(const Device& device, std::span<const std::int64_t> batch) const {
  require_batch(*this, batch);
  std::vector<std::int32_t> values(batch.size());
  std::ranges::transform(batch, values.begin(), [&](std::int64_t index) { return classes[index]; });
  return Tensor::from_host(device, {std::ssize(batch)}, values);
}

std::int64_t Digits::count_correct(const Tensor& logits, std::span<const std::int64_t> batch) const {
  require_batch(*this, batch);
  if (logits.shape() != Shape{std::ssize(batch), kClasses})
    fail<UsageError>("Digits: {} are not the logits of {} images", describe(logits), batch.size());
  const std::vector<float> values = logits.to_floats();
  std::int64_t correct = 0;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const auto row = std::span(values).subspan(i * kClasses, kClasses);
    const std::uint8_t label = classes[batch[i]];
    const auto is_beaten = [&](float logit) { return logit < row[label]; };
    if (label < kClasses && std::ranges::count_if(row, is_beaten) == kClasses - 1) ++correct;
  }
  return correct;
}

fs::path fetch_mnist(const HubOptions& options) {
  const fs::path cache = own_cache_folder();
  if (cache.empty()) fail<InputError>("there is no cache to download MNIST into; set FP8TRAIN_CACHE, or data_dir");
  fs::path folder = cache / "mnist";
  const std::string mirror = environment_variable({"FP8TRAIN_MNIST_MIRROR"});
  try {
    for (const KnownFile& file : kFiles) fetch_known_file(file, mirror.empty() ? kMirror : mirror, folder, options);
  } catch (const DownloadError& error) {
    fail<DownloadError>("{}; set data_dir to a folder with MNIST's files, or FP8TRAIN_MNIST_MIRROR to another address",
                        error.what());
  }
  return folder;
}

Mnist load_mnist(const std::optional<fs::path>& folder) {
  const fs::path source = folder ? *folder : fetch_mnist(HubOptions::from_environment());
  if (std::error_code ignored; !fs::is_directory(source, ignored))
    fail<InputError>("{} is not a folder; name the folder of MNIST's four files", source.string());
  return {.train = read_digits(source, "train"), .test = read_digits(source, "t10k")};
}

}  // namespace fp8train
