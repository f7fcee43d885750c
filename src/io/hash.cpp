#include "io/hash.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <memory>
#include <span>

#include "core/check.hpp"
#include "io/files.hpp"

namespace fp8train {

std::string hash_file(const std::filesystem::path& path, FileHash hash) {
  constexpr std::int64_t kPieceBytes = 1 << 20;
  const InputFile file(path);
  const auto require = [&](int result) {
    if (result != 1) fail<Error>("{}: OpenSSL cannot compute its hash", path.string());
  };
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), &EVP_MD_CTX_free);
  require(context ? EVP_DigestInit_ex(context.get(), hash == FileHash::Sha256 ? EVP_sha256() : EVP_sha1(), nullptr)
                  : 0);
  if (hash == FileHash::GitBlob) {
    const std::string header = fmt::format("blob {}", file.size());
    require(EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1));
  }
  for (std::int64_t offset = 0; offset < file.size(); offset += kPieceBytes) {
    const std::string piece = file.read_string(offset, kPieceBytes);
    require(EVP_DigestUpdate(context.get(), piece.data(), piece.size()));
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  require(EVP_DigestFinal_ex(context.get(), digest.data(), &size));
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

}  // namespace fp8train
