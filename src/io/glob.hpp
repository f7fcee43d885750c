// Globs over relative paths, be they a folder's or a listing's.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace fp8train {

bool has_wildcard(std::string_view text);

/// `*`, `?` and `[...]` are the shell's, and match no slash; `**` is any number of folders, and at the end any file in
/// them. No wildcard matches the dot that starts a hidden name, or a folder such as __MACOSX.
bool matches_glob(std::string_view pattern, std::string_view path);

/// The files in `folder` that match, relative to it and sorted by their bytes. It follows links, and does not enter
/// the folder `skipped`. Throws InputError for a folder that cannot be listed.
std::vector<std::string> find_files(const std::filesystem::path& folder, std::string_view pattern,
                                    const std::filesystem::path& skipped = {});

}  // namespace fp8train
