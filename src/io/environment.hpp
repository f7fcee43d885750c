// Environment variables, and the cache folders that they choose.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace fp8train {

/// The first of these variables that is set and not blank, or "".
std::string environment_variable(std::initializer_list<const char*> names);

/// The same as a path, with a leading ~ and other variables expanded, or else `child` of `parent`. Empty if neither is
/// known.
std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& parent = {},
                                    std::string_view child = {});

/// XDG_CACHE_HOME, or else ~/.cache. Empty if neither is known.
std::filesystem::path user_cache_folder();

/// FP8TRAIN_CACHE, or else the `fp8train` folder of the user's cache. Empty if neither is known.
std::filesystem::path own_cache_folder();

}  // namespace fp8train
