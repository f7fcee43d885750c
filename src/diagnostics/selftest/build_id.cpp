#include "diagnostics/selftest/build_id.hpp"

#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace fp8train::selftest {
namespace {

using Segment = ElfW(Phdr);

std::string id_among(std::string_view notes, std::size_t alignment) {
  const auto aligned = [&](std::size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof(note);) {
    std::memcpy(&note, notes.data(), sizeof(note));
    const std::size_t content = aligned(sizeof(note) + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof(note)).starts_with(ELF_NOTE_GNU)) {
      std::string id;
      for (const unsigned char byte : notes.substr(content, note.n_descsz)) id += fmt::format("{:02x}", byte);
      return id;
    }
    notes.remove_prefix(std::min(aligned(content + note.n_descsz), notes.size()));
  }
  return {};
}

/// Called for each loaded object until it returns 1.
int read_if_ours(dl_phdr_info* object, std::size_t /*size*/, void* result) {
  const std::span<const Segment> segments(object->dlpi_phdr, object->dlpi_phnum);
  const std::uintptr_t here = reinterpret_cast<std::uintptr_t>(&read_if_ours) - object->dlpi_addr;
  const auto holds_here = [&](const Segment& s) { return s.p_type == PT_LOAD && here - s.p_vaddr < s.p_memsz; };
  if (std::ranges::none_of(segments, holds_here)) return 0;

  std::string& id = *static_cast<std::string*>(result);
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    id = id_among({notes, segment.p_memsz}, std::max<std::size_t>(segment.p_align, sizeof(ElfW(Word))));
  }
  return 1;
}

}  // namespace

std::string build_id() {
  std::string id;
  dl_iterate_phdr(read_if_ours, &id);
  return id;
}

}  // namespace fp8train::selftest
