// What is in a bucket. These structs are a stored format; see docs/format.md.
#pragma once

#include <optional>
#include <vector>

#include "store/object_index.hpp"
#include "wire/codec.hpp"

namespace cubby::bucket {

// Odd for a large pack.
using PackId = std::uint64_t;

constexpr const char* kLedger = "ledger";
constexpr const char* kBell = "bell";
constexpr const char* kHeads = "heads/";
constexpr const char* kCommons = "heads/common/";
constexpr const char* kCondemned = "condemned/";
constexpr const char* kIds = "ids/";
constexpr const char* kNotices = "notices/";
constexpr const char* kSmallPacks = "packs/small/";
constexpr const char* kLargePacks = "packs/large/";

// The one thing that changes about whatever is stored, and only by a conditional write.
struct Head {
  std::uint64_t epoch = 0;  // it grows whenever another node takes over
  std::string holder;       // that node; empty if it has let go
  std::uint64_t made_ms = 0;
  std::string nonce;  // no two versions have the same bytes, and so the same tag
  bool is_removed = false;
  std::vector<store::Hash> trees;  // none while only the name is taken
  std::vector<PackId> packs;       // have every object that those lead to
  std::vector<std::string> ids;    // that lead to it
  std::uint64_t expiry_ms = 0;
  std::string details;

  static auto fields(auto& m) {
    return std::tie(m.epoch, m.holder, m.made_ms, m.nonce, m.is_removed, m.trees, m.packs, m.ids, m.expiry_ms,
                    m.details);
  }
  // What takes its place when it is removed.
  Head tombstone() const { return {.epoch = epoch + 1, .is_removed = true}; }
};

// What collectors have told writers.
struct Ledger {
  struct Condemned {
    PackId pack = 0;
    std::uint64_t since_ms = 0;
    static auto fields(auto& m) { return std::tie(m.pack, m.since_ms); }
  };

  std::string id;  // of this bucket's contents
  std::uint64_t grace_ms = 0;
  std::string nonce;
  std::uint64_t generation = 0;      // it grows when large packs have been deleted, or the horizon moves
  std::vector<Condemned> condemned;  // large packs
  std::vector<PackId> doomed;        // past saving, and perhaps deleted
  std::uint64_t collected_ms = 0;
  std::uint64_t horizon_ms = 0;  // no head may begin to name a small pack that is older

  static auto fields(auto& m) {
    return std::tie(m.id, m.grace_ms, m.nonce, m.generation, m.condemned, m.doomed, m.collected_ms,
                    m.horizon_ms);
  }
};

// Small packs behind the horizon that no head named when this was written. Only collectors read it.
struct Roll {
  std::vector<PackId> packs;
  static auto fields(auto& m) { return std::tie(m.packs); }
};

// A pack's last record. Its size follows it, in four bytes.
struct PackIndex {
  struct Item {
    store::Hash hash;
    std::uint32_t size = 0;  // of its record
    static auto fields(auto& m) { return std::tie(m.hash, m.size); }
  };

  std::vector<Item> items;   // in the order of the records
  std::uint64_t chunks = 0;  // how many of them come before the lists
  static auto fields(auto& m) { return std::tie(m.items, m.chunks); }

  std::vector<store::Placed> places(PackId pack) const;
};

bool is_large(PackId pack);
std::string key_of(PackId pack);
std::optional<PackId> pack_with_key(std::string_view key);
// For a part of a key.
std::string escaped(std::string_view text);

void finish_pack(std::string& pack, const PackIndex& index);
// How many bytes of a pack's end have its index, by the last four. Zero if that cannot be.
std::size_t index_size(std::string_view end);
// Nothing if it is damaged.
std::optional<PackIndex> read_index(std::string_view end, std::uint64_t pack_size);

// Heads, rolls and the ledger prove themselves. These throw, with `url`, if one does not.
std::string wrap(const std::string& message);
Head read_head(std::string_view bytes, const std::string& url);
Ledger read_ledger(std::string_view bytes, const std::string& url);
Roll read_roll(std::string_view bytes, const std::string& url);

}  // namespace cubby::bucket
