#include "diagnostics/selftest/result_cache.hpp"

#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <sstream>
#include <string_view>
#include <utility>

#include "fp8train/error.hpp"
#include "io/ascii.hpp"
#include "io/environment.hpp"
#include "io/files.hpp"

namespace fp8train::selftest {
namespace {

constexpr std::string_view kFailed = "failed: ";

std::string contents_if_any(const std::filesystem::path& file) try {
  return is_file(file) ? read_file(file) : "";
} catch (const Error&) {
  return "";
}

/// Such as "580.65.06". CUDA itself tells only which of its own versions the driver runs.
std::string driver_release() { return std::string(ascii::trim(contents_if_any("/sys/module/nvidia/version"))); }

// ---- The build's ID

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

ResultCache::ResultCache(const std::filesystem::path& folder, std::string key) : key_(std::move(key)) {
  if (folder.empty() || key_.empty()) return;
  file_ = folder / fmt::format("{:016x}.txt", std::hash<std::string>()(key_));
  load();
}

ResultCache ResultCache::of(const GpuInfo& gpu) {
  const std::filesystem::path cache = user_cache_folder();
  const std::string build = build_id();
  std::string key = fmt::format("{} sm_{} {}, driver {} for CUDA {}, cuBLASLt {}, build {}", gpu.name, gpu.capability,
                                gpu.uuid, driver_release(), gpu.driver_version, cublaslt_version(), build);
  return {cache.empty() || build.empty() ? "" : cache / "fp8train" / "selftest", std::move(key)};
}

std::optional<std::string> ResultCache::find(std::string_view suite) const {
  const auto found = failures_.find(suite);
  return found == failures_.end() ? std::nullopt : std::optional(found->second);
}

void ResultCache::record(std::string_view suite, std::string failures) {
  std::ranges::replace(failures, '\n', ' ');
  failures_[std::string(suite)] = std::move(failures);
  if (file_.empty()) return;
  try {
    create_folder(file_.parent_path());
    write_file(file_, text());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run checks again.
  }
}

std::string ResultCache::text() const {
  std::string lines = key_ + '\n';
  for (const auto& [suite, failures] : failures_) {
    lines += fmt::format("{}\t{}{}\n", suite, failures.empty() ? "passed" : kFailed, failures);
  }
  return lines;
}

void ResultCache::load() {
  const std::string stored = contents_if_any(file_);
  std::istringstream lines(stored.substr(std::min(key_.size() + 1, stored.size())));
  for (std::string suite, result; std::getline(lines, suite, '\t') && std::getline(lines, result);) {
    failures_[suite] = result.starts_with(kFailed) ? result.substr(kFailed.size()) : "";
  }
  // Only a file that this class would have written counts, so damage never reads as a pass.
  if (text() != stored) failures_.clear();
}

std::string build_id() {
  std::string id;
  dl_iterate_phdr(read_if_ours, &id);
  return id;
}

}  // namespace fp8train::selftest
