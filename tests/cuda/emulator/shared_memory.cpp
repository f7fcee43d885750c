#include "emulator/shared_memory.hpp"

#include <cxxabi.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string_view>

namespace fp8train::emulator {
namespace {

// The tags of cuda_language.hpp, as they are mangled.
constexpr std::string_view kKernelTag = "B6kernel";
constexpr std::string_view kSharedTag = "B6shared";
constexpr int kEveryFile = -1;

struct Symbol {
  std::string name;
  int file;  ///< Names in anonymous namespaces are unique only within a file.
  Bytes bytes;
};

struct TaggedSymbols {
  std::vector<Symbol> kernels;
  std::vector<Symbol> arrays;
};

template <class T>
std::vector<T> read(std::ifstream& program, std::size_t offset, std::size_t bytes) {
  std::vector<T> records(bytes / sizeof(T));
  program.seekg(static_cast<std::streamoff>(offset));
  program.read(reinterpret_cast<char*>(records.data()), static_cast<std::streamsize>(bytes));
  return records;
}

std::byte* loaded_address(Elf64_Addr address) {
  const auto add_bias = [](dl_phdr_info* program, std::size_t /*size*/, void* sum) {
    *static_cast<Elf64_Addr*>(sum) += program->dlpi_addr;
    return 1;  // The program comes first; stop there.
  };
  dl_iterate_phdr(add_bias, &address);
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

TaggedSymbols read_symbols() {
  std::ifstream program("/proc/self/exe", std::ios::binary);
  program.exceptions(std::ios::failbit);
  const Elf64_Ehdr header = read<Elf64_Ehdr>(program, 0, sizeof(Elf64_Ehdr)).front();
  const auto sections = read<Elf64_Shdr>(program, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));

  TaggedSymbols tagged;
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB) continue;
    const auto names = read<char>(program, sections[table.sh_link].sh_offset, sections[table.sh_link].sh_size);
    int file = 0;
    for (const Elf64_Sym& entry : read<Elf64_Sym>(program, table.sh_offset, table.sh_size)) {
      const int type = ELF64_ST_TYPE(entry.st_info);
      const std::string_view name = &names[entry.st_name];
      if (type == STT_FILE) ++file;
      const bool is_kernel = type == STT_FUNC && name.find(kKernelTag) != name.npos;
      const bool is_array = type == STT_OBJECT && name.find(kSharedTag) != name.npos;
      if (!is_kernel && !is_array) continue;
      (is_kernel ? tagged.kernels : tagged.arrays)
          .push_back({.name = std::string(name),
                      .file = ELF64_ST_BIND(entry.st_info) == STB_LOCAL ? file : kEveryFile,
                      .bytes = {loaded_address(entry.st_value), entry.st_size}});
    }
  }
  return tagged;
}

/// The function's own name, without its namespace, template arguments and parameters.
std::string short_name(const std::string& mangled) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  if (!text) return mangled;
  std::string_view name = text.get();
  name = name.substr(0, name.find("[abi:kernel]"));
  return std::string(name.substr(name.find_last_of(": ") + 1));
}

KernelSymbols describe(const Symbol& kernel, const std::vector<Symbol>& arrays) {
  KernelSymbols symbols{.name = short_name(kernel.name)};
  const std::string own_prefix = "_ZZ" + kernel.name.substr(std::string_view("_Z").size()) + "E";
  for (const Symbol& array : arrays) {
    if (array.file != kernel.file && array.file != kEveryFile && kernel.file != kEveryFile) continue;
    const bool is_own = array.name.starts_with(own_prefix);
    if (is_own) symbols.static_shared_bytes += array.bytes.size();
    if (is_own || array.name.find(kKernelTag) == std::string::npos) symbols.shared_arrays.push_back(array.bytes);
  }
  return symbols;
}

constexpr std::size_t kMostDynamicBytes = std::size_t{256} << 10;
constexpr std::size_t kDynamicAlignment = 16;

Bytes dynamic_array(std::size_t bytes) {
  static const GuardedPages pages(kMostDynamicBytes);
  return pages.bytes().last((bytes + kDynamicAlignment - 1) / kDynamicAlignment * kDynamicAlignment).first(bytes);
}

}  // namespace

const KernelSymbols& symbols_of(const void* kernel) {
  static const TaggedSymbols tagged = read_symbols();
  static std::map<const void*, KernelSymbols> described;
  if (const auto found = described.find(kernel); found != described.end()) return found->second;
  for (const Symbol& symbol : tagged.kernels) {
    if (symbol.bytes.data() == kernel) return described[kernel] = describe(symbol, tagged.arrays);
  }
  throw std::logic_error("the symbol table has no such kernel: it must be __global__, and the program not stripped");
}

SharedMemory::SharedMemory(const KernelSymbols& kernel, std::size_t dynamic_bytes)
    : arrays_{dynamic_array(dynamic_bytes)} {
  arrays_.insert(arrays_.end(), kernel.shared_arrays.begin(), kernel.shared_arrays.end());
}

void SharedMemory::fill_with_nan() const {
  for (const Bytes array : arrays_) std::memset(array.data(), static_cast<int>(kNanByte), array.size());
}

bool SharedMemory::holds(const void* address, std::size_t bytes) const {
  return std::any_of(arrays_.begin(), arrays_.end(), [&](Bytes array) { return contains(array, address, bytes); });
}

void AsyncCopies::add(void* shared, const void* global, int bytes, int source_bytes) {
  std::memset(shared, static_cast<int>(kNanByte), bytes);
  copies_.push_back({static_cast<std::byte*>(shared), global, bytes, source_bytes, groups_});
}

void AsyncCopies::wait(int pending_groups) {
  auto copy = copies_.begin();
  for (; copy != copies_.end() && copy->group < groups_ - pending_groups; ++copy) {
    if (copy->source_bytes > 0) std::memcpy(copy->to, copy->from, copy->source_bytes);
    std::memset(copy->to + copy->source_bytes, 0, copy->bytes - copy->source_bytes);
  }
  copies_.erase(copies_.begin(), copy);
}

}  // namespace fp8train::emulator
