// ZIP archives whose entries are not compressed, and so can be read at any offset.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "io/files.hpp"

namespace fp8train {

/// By name. Each keeps the archive open, and has its path.
using ZipEntries = std::map<std::string, std::shared_ptr<const ByteSource>>;

/// Reads the archive once, in bounded memory, to verify its checksums. Throws InputError if it is cut off, damaged or
/// compressed.
ZipEntries open_zip(const InputFile& file);

}  // namespace fp8train
