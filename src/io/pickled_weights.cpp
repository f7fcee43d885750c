#include "io/pickled_weights.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "io/pickle.hpp"
#include "io/stored_tensor.hpp"
#include "io/zip.hpp"

namespace fp8train {
namespace {

using pickle::ByteReader;
using pickle::Kind;
using pickle::Value;

constexpr std::string_view kZipSignature = "PK\3\4";
constexpr std::string_view kPickleSignature = "\x80";
constexpr std::string_view kStreamMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kPickleEntry = "/data.pkl";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
constexpr std::size_t kMaxDimensions = 64;

struct StorageType {
  std::string_view name;
  std::string_view dtype_name;
  std::int64_t element_bytes;
};

constexpr std::array<StorageType, 10> kStorageTypes = {{{"torch.FloatStorage", "F32", 4},
                                                        {"torch.HalfStorage", "F16", 2},
                                                        {"torch.BFloat16Storage", "BF16", 2},
                                                        {"torch.DoubleStorage", "F64", 8},
                                                        {"torch.LongStorage", "I64", 8},
                                                        {"torch.IntStorage", "I32", 4},
                                                        {"torch.ShortStorage", "I16", 2},
                                                        {"torch.CharStorage", "I8", 1},
                                                        {"torch.ByteStorage", "U8", 1},
                                                        {"torch.BoolStorage", "BOOL", 1}}};

const StorageType* find_storage_type(std::string_view name) {
  const auto* found = std::ranges::find(kStorageTypes, name, &StorageType::name);
  return found == kStorageTypes.end() ? nullptr : found;
}

bool rebuilds_tensor(std::string_view name) {
  return name == "torch._utils._rebuild_tensor_v2" || name == "torch._utils._rebuild_tensor";
}

pickle::Document read_pickle(ByteReader& reader) {
  return pickle::read(reader, [](std::string_view name) {
    return rebuilds_tensor(name) || name == kRebuildParameter || find_storage_type(name) != nullptr;
  });
}

/// Whether the elements lie end to end, with the last index changing fastest.
bool is_row_major(const Shape& shape, const Shape& strides) {
  std::int64_t expected = 1;
  for (std::size_t i = shape.size(); i-- > 0; expected *= shape[i])
    if (shape[i] != 1 && strides[i] != expected) return false;
  return true;
}

StoredLayout layout_of(const Shape& shape, const Shape& strides) {
  if (is_row_major(shape, strides)) return StoredLayout::RowMajor;
  const bool transposed = shape.size() == 2 && strides[0] == 1 && strides[1] == shape[0];
  return transposed ? StoredLayout::ColumnMajor : StoredLayout::Scattered;
}

struct StorageBytes {
  std::shared_ptr<const ByteSource> file;
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

class StateDictReader {
 public:
  explicit StateDictReader(const std::filesystem::path& path) : file_(std::make_shared<const InputFile>(path)) {}

  StoredTensors read() {
    refuse_lfs_pointer(*file_);
    if (file_->size() < std::ssize(kZipSignature)) fail_cut_off(*file_, kZipSignature.size());
    const std::string start = file_->read_string(0, kZipSignature.size());
    if (start == kZipSignature) return read_archive();
    if (start.starts_with(kPickleSignature)) return read_stream();
    refuse("torch.save did not write this file; download or copy it again");
  }

 private:
  /// The entries lie in one folder of any name: data.pkl, and data/KEY for each storage.
  StoredTensors read_archive() {
    const ZipEntries entries = open_zip(*file_);
    const auto found = std::ranges::find_if(entries, [](const auto& m) { return m.first.ends_with(kPickleEntry); });
    if (found == entries.end()) refuse("torch.save did not write this archive, which has no data.pkl");
    const std::string folder = found->first.substr(0, found->first.size() - kPickleEntry.size());
    const std::string data = folder + "/data/";
    for (const auto& [name, entry] : entries)
      if (name.starts_with(data)) storages_[name.substr(data.size())] = {.file = entry, .size = entry->size()};
    if (const auto order = entries.find(folder + "/byteorder"); order != entries.end())
      if (order->second->read_string(0, 3) == "big") refuse("big-endian weights are not supported");

    ByteReader reader(*found->second);
    return tensors_of(*read_pickle(reader).root);
  }

  /// Five pickles, and then each storage as a count and its elements, which are little-endian from any machine.
  StoredTensors read_stream() {
    ByteReader reader(*file_);
    if (read_pickle(reader).root->text != kStreamMagic) refuse("torch.save did not write this pickle");
    read_pickle(reader);  // The format's version.
    read_pickle(reader);  // The machine.
    const pickle::Document state = read_pickle(reader);
    const pickle::Document keys = read_pickle(reader);

    std::map<std::string_view, std::int64_t> element_bytes;
    for (const auto& value : state.values) {
      if (value->kind != Kind::Persistent) continue;
      const Storage storage = storage_of(*value);
      element_bytes[storage.key] = storage.type.element_bytes;
    }
    for (const Value* key : keys.root->items) {
      check(element_bytes.contains(key->text), "it lists a storage that no tensor uses");
      const std::int64_t size = checked_multiply(static_cast<std::int64_t>(reader.number(8)), element_bytes[key->text]);
      storages_[key->text] = {.file = file_, .offset = reader.position(), .size = size};
      reader.skip(size);
    }
    return tensors_of(*state.root);
  }

  struct Storage {
    const StorageType& type;
    const std::string& key;
  };

  /// The id is ("storage", type, key, device, elements), and in a stream also a view, or None.
  Storage storage_of(const Value& persistent) const {
    const Value& id = item(persistent, 0, Kind::Sequence);
    const StorageType* type = find_storage_type(item(id, 1, Kind::Name).text);
    check(type != nullptr, "a storage has no type");
    if (id.items.size() > 5 && id.items[5]->kind != Kind::None)
      refuse("views of storages are not supported; load the file in PyTorch and save it again");
    return {.type = *type, .key = item(id, 2, Kind::String).text};
  }

  StoredTensors tensors_of(const Value& state) const {
    if (state.kind != Kind::Dict) refuse("it holds no dict of tensors; save the model's state_dict()");
    StoredTensors tensors;
    for (std::size_t i = 0; i < state.items.size(); i += 2) {
      const std::string& name = item(state, i, Kind::String).text;
      const Value* call = state.items[i + 1];
      if (call->kind == Kind::Call && call->text == kRebuildParameter)
        call = &item(item(*call, 0, Kind::Sequence), 0, Kind::Call);
      if (call->kind != Kind::Call || !rebuilds_tensor(call->text))
        refuse(fmt::format("'{}' is not a tensor; save the model's state_dict() alone", name));
      tensors[name] = tensor_of(name, item(*call, 0, Kind::Sequence));
    }
    return tensors;
  }

  /// The arguments are the storage, the first element in it, the shape and the strides.
  StoredTensor tensor_of(const std::string& name, const Value& arguments) const {
    const Storage storage = storage_of(item(arguments, 0, Kind::Persistent));
    const auto bytes = storages_.find(storage.key);
    check(bytes != storages_.end(), fmt::format("the storage of '{}' is missing", name));
    const std::int64_t first = size_at(arguments, 1);
    const Shape shape = sizes_at(arguments, 2);
    const Shape strides = sizes_at(arguments, 3);
    check(strides.size() == shape.size(), "a tensor's strides do not fit its shape");

    StoredTensor tensor{.name = name,
                        .dtype_name = std::string(storage.type.dtype_name),
                        .shape = shape,
                        .numel = 1,
                        .file = bytes->second.file};
    for (const std::int64_t size : shape) tensor.numel = checked_multiply(tensor.numel, size);
    if (tensor.numel == 0) return tensor;

    std::int64_t room = bytes->second.size / storage.type.element_bytes - first;
    for (std::size_t i = 0; i < shape.size() && room > 0; ++i) room -= checked_multiply(shape[i] - 1, strides[i]);
    check(room > 0, fmt::format("'{}' reaches beyond its storage", name));
    tensor.offset = bytes->second.offset + first * storage.type.element_bytes;
    tensor.layout = layout_of(shape, strides);
    return tensor;
  }

  const Value& item(const Value& container, std::size_t index, Kind kind) const {
    check(index < container.items.size() && container.items[index]->kind == kind,
          "its pickle does not describe tensors as PyTorch does");
    return *container.items[index];
  }

  std::int64_t size_at(const Value& container, std::size_t index) const {
    const std::int64_t size = item(container, index, Kind::Integer).integer;
    check(size >= 0, "a size is negative");
    return size;
  }

  Shape sizes_at(const Value& container, std::size_t index) const {
    const Value& tuple = item(container, index, Kind::Sequence);
    if (tuple.items.size() > kMaxDimensions)
      refuse(fmt::format("a tensor has more than {} dimensions", kMaxDimensions));
    Shape sizes(tuple.items.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = size_at(tuple, i);
    return sizes;
  }

  std::int64_t checked_multiply(std::int64_t a, std::int64_t b) const {
    std::int64_t result = 0;
    check(!__builtin_mul_overflow(a, b, &result) && result >= 0, "a size is too large");
    return result;
  }

  void check(bool is_valid, std::string_view problem) const {
    if (!is_valid) fail_malformed(*file_, problem);
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    fail<InputError>("{}: {}", file_->path().string(), problem);
  }

  std::shared_ptr<const InputFile> file_;
  std::map<std::string, StorageBytes> storages_;
};

}  // namespace

StoredTensors open_pickled_weights(const std::filesystem::path& path) { return StateDictReader(path).read(); }

}  // namespace fp8train
