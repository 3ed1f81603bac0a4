#include "bucket/format.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/pack.hpp"

namespace cubby::bucket {
namespace {

constexpr std::string_view kMagic = "cubby head\r\n";
constexpr std::size_t kTrailer = 4;

template <wire::Message T>
std::optional<T> read_message(std::string_view record) {
  const std::optional<std::string> plain = store::open_record(record);
  try {
    return plain ? std::optional(wire::decode<T>(*plain)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

template <wire::Message T>
T unwrap(std::string_view bytes, const std::string& url) {
  if (bytes.size() > store::kPreambleSize && bytes.starts_with(kMagic)) {
    in_context(url, [&] { store::check_preamble(bytes, kMagic, "bucket"); });
    if (auto message = read_message<T>(bytes.substr(store::kPreambleSize))) return std::move(*message);
  }
  fail(Errc::damaged, "{} is damaged", url);
}

}  // namespace

std::vector<store::Placed> PackIndex::places(PackId pack) const {
  std::vector<store::Placed> found;
  found.reserve(items.size());
  std::uint64_t offset = store::kPreambleSize;
  for (const auto& [hash, size] : items) {
    found.emplace_back(
        hash, store::Location{.pack = static_cast<store::PackId>(pack), .offset = offset, .size = size});
    offset += size;
  }
  return found;
}

bool is_large(PackId pack) {
  return pack % 2 == 1;
}

std::string key_of(PackId pack) {
  return fmt::format("{}{:016x}", is_large(pack) ? kLargePacks : kSmallPacks, pack);
}

std::optional<PackId> pack_with_key(std::string_view key) {
  const auto pack = parse_number<PackId>(key.substr(key.rfind('/') + 1), 16);
  return pack && key_of(*pack) == key ? pack : std::nullopt;
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text)
    result += std::isalnum(byte) != 0 || byte == '-' ? std::string(1, static_cast<char>(byte))
                                                     : fmt::format("_{:02x}", byte);
  return result;
}

void finish_pack(std::string& pack, const PackIndex& index) {
  const std::string plain = wire::encode(index);
  const std::size_t start = pack.size();
  store::append_record(pack, store::Hash::of(plain), plain);
  const std::size_t size = pack.size() - start;
  for (unsigned shift = 0; shift < 8 * kTrailer; shift += 8) pack.push_back(static_cast<char>(size >> shift));
}

std::size_t index_size(std::string_view end) {
  std::size_t size = 0;
  for (std::size_t back = 1; back <= kTrailer && end.size() >= kTrailer; ++back)
    size = size << 8U | static_cast<std::uint8_t>(end[end.size() - back]);
  return size == 0 || size > store::kMaxObject ? 0 : size + kTrailer;
}

std::optional<PackIndex> read_index(std::string_view end, std::uint64_t pack_size) {
  const std::size_t size = index_size(end);
  if (size == 0 || size > end.size()) return std::nullopt;
  auto index = read_message<PackIndex>(end.substr(end.size() - size, size - kTrailer));
  if (!index || index->chunks > index->items.size()) return std::nullopt;
  std::uint64_t total = store::kPreambleSize + size;
  for (const PackIndex::Item& item : index->items) {
    if (item.size < store::RecordHeader::kSize) return std::nullopt;
    total += item.size;
  }
  return total == pack_size ? index : std::nullopt;
}

std::string wrap(const std::string& message) {
  std::string bytes = store::preamble(kMagic);
  store::append_record(bytes, store::Hash::of(message), message);
  return bytes;
}

Head read_head(std::string_view bytes, const std::string& url) {
  return unwrap<Head>(bytes, url);
}

Roll read_roll(std::string_view bytes, const std::string& url) {
  return unwrap<Roll>(bytes, url);
}

Ledger read_ledger(std::string_view bytes, const std::string& url) {
  return unwrap<Ledger>(bytes, url);
}

}  // namespace cubby::bucket
