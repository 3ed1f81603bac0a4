#include "store/hash.hpp"

#include <openssl/evp.h>

#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/codec.hpp"

namespace cubby::store {

namespace {

// Looking it up costs more than hashing a small file.
const EVP_MD* algorithm() {
  static const EVP_MD* const found = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  return found;
}

void expect(int result) {
  if (result != 1) fail(Errc::internal, "OpenSSL cannot compute SHA-256");
}

}  // namespace

Hash Hash::of(std::string_view data) {
  Hash hash;
  expect(EVP_Digest(data.data(), data.size(), reinterpret_cast<unsigned char*>(hash.bytes_.data()), nullptr,
                    algorithm(), nullptr));
  return hash;
}

Hasher::Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  expect(context_ ? EVP_DigestInit_ex(context_.get(), algorithm(), nullptr) : 0);
}

void Hasher::add(std::string_view data) {
  expect(EVP_DigestUpdate(context_.get(), data.data(), data.size()));
}

Hash Hasher::finish() {
  std::string bytes(Hash::kSize, '\0');
  expect(EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(bytes.data()), nullptr));
  return Hash::from_bytes(bytes);
}

Hash Hash::from_bytes(std::string_view bytes) {
  if (!bytes.empty() && bytes.size() != kSize) fail(Errc::damaged, "a hash has {} bytes", bytes.size());
  Hash hash;
  bytes.copy(hash.bytes_.data(), kSize);
  return hash;
}

Hash Hash::from_hex(std::string_view text) {
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) {
    const auto byte = parse_number<std::uint8_t>(text.substr(at, 2), 16);
    if (!byte) fail(Errc::damaged, "{} is not a hash", in_quotes(text));
    bytes.push_back(static_cast<char>(*byte));
  }
  return from_bytes(bytes);
}

std::string Hash::hex() const {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char byte : bytes()) {
    text.push_back(kDigits[static_cast<std::uint8_t>(byte) / 16U]);
    text.push_back(kDigits[static_cast<std::uint8_t>(byte) % 16U]);
  }
  return text;
}

std::uint64_t Hash::number() const {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < sizeof value; ++i) value = value << 8U | static_cast<std::uint8_t>(bytes_[i]);
  return value;
}

void put(std::string& out, const Hash& hash) {
  wire::put_bytes(out, hash.bytes());
}

void take(std::string_view& in, Hash& hash) {
  hash = Hash::from_bytes(wire::take_bytes(in));
}

}  // namespace cubby::store
