#include "io/hash.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <vector>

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
  std::vector<std::byte> piece;
  for (std::int64_t offset = 0; offset < file.size(); offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, file.size() - offset));
    file.read(offset, piece);
    require(EVP_DigestUpdate(context.get(), piece.data(), piece.size()));
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  require(EVP_DigestFinal_ex(context.get(), digest.data(), &size));
  std::string text;
  for (const unsigned char byte : std::span(digest).first(size)) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace fp8train
