#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace cubby::store {

// An object's name: the SHA-256 of its contents. The default, all zeros, names nothing.
class Hash {
 public:
  static constexpr std::size_t kSize = 32;

  Hash() = default;
  static Hash of(std::string_view data);
  // These take an empty text for the hash that names nothing, and throw on anything else that is not a hash.
  static Hash from_bytes(std::string_view bytes);
  static Hash from_hex(std::string_view text);

  explicit operator bool() const { return *this != Hash(); }
  // Both are empty for the hash that names nothing.
  std::string_view bytes() const { return {bytes_.data(), *this ? kSize : 0}; }
  std::string hex() const;
  // Its first eight bytes, which are as good as random.
  std::uint64_t number() const;

  auto operator<=>(const Hash&) const = default;

 private:
  std::array<char, kSize> bytes_{};
};

// The hash of data that comes in parts.
class Hasher {
 public:
  Hasher();
  void add(std::string_view data);
  Hash finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// For wire::encode and wire::decode.
void put(std::string& out, const Hash& hash);
void take(std::string_view& in, Hash& hash);

}  // namespace cubby::store

template <>
struct std::hash<cubby::store::Hash> {
  std::size_t operator()(const cubby::store::Hash& name) const noexcept { return name.number(); }
};
