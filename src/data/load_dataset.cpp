#include "data/load_dataset.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "data/hash.hpp"
#include "data/token_cache.hpp"
#include "data/tokenize.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

std::uint64_t hash_file_after(std::uint64_t hash, const fs::path& path) {
  const InputFile file(path);
  hash = data::hash_after(hash, std::array{file.size()});
  std::vector<std::byte> chunk;
  for (std::int64_t offset = 0; offset < file.size(); offset += data::kHashedChunk) {
    chunk.resize(std::min(data::kHashedChunk, file.size() - offset));
    file.read(offset, chunk);
    hash = data::hash_after(hash, chunk);
  }
  return hash;
}

/// Changes when a file is written to.
std::string stamp_of(const fs::path& path) {
  std::error_code ignored;
  return fmt::format("{} {}", fs::file_size(path, ignored),
                     fs::last_write_time(path, ignored).time_since_epoch().count());
}

/// Covers all that decides the tokens and the warnings. Two builds of one version may differ, so the program counts.
std::uint64_t cache_key(std::span<const fs::path> files, const DatasetOptions& options) {
  std::uint64_t key = 0;
  for (const std::string& part :
       {std::string(FP8TRAIN_VERSION), stamp_of("/proc/self/exe"), options.prompt_column, options.completion_column,
        options.encoding,
        fmt::format("{} {} {} {}", options.vocab_size, options.max_length, options.join_rows, files.size())})
    key = data::hash_after(key, part);
  for (const fs::path& file : files) key = hash_file_after(data::hash_after(key, file.string()), file);
  for (const fs::path& file : options.tokenizer_files)
    key = hash_file_after(data::hash_after(key, file.filename().string()), file);
  return key;
}

std::string join_names(std::span<const fs::path> files) {
  std::string names;
  for (const auto& file : files) names.append(names.empty() ? "" : ", ").append(file.string());
  return names;
}

void write_token_file(const fs::path& path, std::span<const fs::path> files, std::span<const std::string> stamps,
                      const DatasetOptions& options) {
  data::TokenFileWriter writer(path, options.vocab_size);
  const auto [notes, warnings] = data::tokenize(files, options, writer);
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (stamp_of(files[i]) != stamps[i])
      fail<InputError>("{}: the file changed while it was read; start again once it is complete", files[i].string());
  }
  if (notes.counts.used == 0) {
    for (const std::string& warning : warnings) options.on_warning(warning);  // They may hold the reason.
    fail<InputError>(
        "{}: no example has a supervised token after its first and within max_length ({} read, max_length {}); "
        "raise max_length, or check the labels and roles",
        join_names(files), notes.counts.read, options.max_length);
  }
  writer.commit(notes, warnings);
}

}  // namespace

LoadedDataset load_dataset(std::span<const fs::path> files, const DatasetOptions& options) {
  if (files.empty() || options.vocab_size < 1 || options.max_length < 1 || options.threads < 1) {
    fail<UsageError>(
        "load_dataset: the number of files ({}), vocab_size ({}), max_length ({}) and threads ({}) must be positive",
        files.size(), options.vocab_size, options.max_length, options.threads);
  }
  std::vector<std::string> stamps;
  for (const fs::path& file : files) stamps.push_back(stamp_of(file));

  // A template may print the date, which its files do not tell.
  const auto is_current = [&](const data::TokenFile& file) {
    return !file.notes().used_chat_template ||
           file.notes().chat_template_hash == data::hash_after(0, options.load_chat_template().identity());
  };
  const std::shared_ptr<const data::TokenFile> file =
      data::open_or_write({.folder = options.cache,
                           .key = options.cache.empty() ? 0 : cache_key(files, options),
                           .is_current = is_current,
                           .write = [&](const fs::path& path) { write_token_file(path, files, stamps, options); },
                           .on_info = options.on_info,
                           .on_warning = options.on_warning});
  for (const std::string& warning : file->warnings()) options.on_warning(warning);
  return {.examples = Dataset(file),
          .counts = file->notes().counts,
          .used_plain_text = file->notes().used_plain_text,
          .used_chat_template = file->notes().used_chat_template};
}

}  // namespace fp8train
