#include "bucket/upload.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <future>

#include "base/random.hpp"
#include "bucket/parallel.hpp"
#include "store/novelty.hpp"
#include "store/pack.hpp"

namespace cubby::bucket {
namespace {

using store::Hash;

constexpr std::size_t kPackSize = 4 * S3::kPartSize - 1_MiB;
constexpr std::size_t kLargePack = 1_MiB;
constexpr std::size_t kMaxItems = 32768;
constexpr std::size_t kMaxInFlight = 3;
constexpr int kMaxTries = 5;
constexpr std::size_t kWorthLookingAround = 64;  // objects

struct Wanted {
  Hash hash;
  bool is_list = false;
  std::optional<store::Location> place;
};

struct Sent {
  std::vector<PackId> named;
  std::vector<PackId> added;  // those of them that were not held
  std::uint64_t bytes = 0;
  std::uint64_t reused = 0;
};

class Upload {
 public:
  Upload(Packs& packs, const store::ObjectStore& objects, const Shipment& shipment)
      : packs_(packs),
        objects_(objects),
        shipment_(shipment),
        held_(shipment.held.begin(), shipment.held.end()) {}

  Sent run() {
    gather();
    if (!shipment_.resends) {
      if (shipment_.is_whole) learn_held();
      if (locate() >= kWorthLookingAround && shipment_.looks_around) {
        packs_.look_around();
        locate();
      }
      if (shipment_.is_whole) leave_wasteful_packs();
    }
    std::set<PackId> named = shipment_.is_whole ? std::set<PackId>() : held_;
    for (const Wanted& one : wanted_) {
      if (!one.place) continue;
      named.insert(static_cast<PackId>(one.place->pack));
      result_.reused += one.place->size;
    }
    send_rest(named);
    std::ranges::set_difference(named, held_, std::back_inserter(result_.added));
    result_.named = {named.begin(), named.end()};
    return result_;
  }

 private:
  // Lists go last, so that whoever fetches can read all of them at once.
  void gather() {
    std::unordered_set<Hash> seen;
    store::Novelty novelty(objects_, [&](const Hash& object, bool is_list) {
      if (seen.insert(object).second) wanted_.push_back({.hash = object, .is_list = is_list});
    });
    for (const auto& [known, tree] : shipment_.trees) novelty.add(known, tree);
    std::vector<Wanted> lists;
    std::ranges::copy_if(wanted_, std::back_inserter(lists), &Wanted::is_list);
    std::erase_if(wanted_, [](const Wanted& one) { return one.is_list; });
    wanted_.insert(wanted_.end(), lists.begin(), lists.end());
  }

  void learn_held() {
    std::vector<PackId> unknown;
    std::ranges::copy_if(held_, std::back_inserter(unknown),
                         [&](PackId pack) { return packs_.size_of(pack) == 0; });
    in_parallel(unknown.size(), [&](std::size_t at) {
      try {
        packs_.learn(unknown[at]);
      } catch (const Error& error) {
        if (error.code() != Errc::damaged) throw;
      }
    });
  }

  // Returns how many are not in the bucket.
  std::size_t locate() {
    std::map<PackId, bool> usable;
    std::size_t missing = 0;
    for (Wanted& one : wanted_) {
      if (!one.place) one.place = packs_.find(one.hash);
      if (one.place) {
        const auto pack = static_cast<PackId>(one.place->pack);
        if (!usable.contains(pack)) usable[pack] = held_.contains(pack) || packs_.may_name(pack);
        if (!usable[pack]) one.place.reset();
      }
      if (!one.place) ++missing;
    }
    return missing;
  }

  // What is wanted from those is sent again, so that they can be collected.
  void leave_wasteful_packs() {
    std::map<PackId, std::uint64_t> used;
    for (const Wanted& one : wanted_) {
      if (one.place) used[static_cast<PackId>(one.place->pack)] += one.place->size;
    }
    const auto small = std::ranges::count_if(used, [](const auto& entry) { return !is_large(entry.first); });
    std::erase_if(used, [&](const auto& entry) {
      const auto& [pack, bytes] = entry;
      return is_large(pack) ? held_.contains(pack) && bytes < packs_.size_of(pack) / 4
                            : std::cmp_greater(small, kMaxSmallPacks / 4);
    });
    for (Wanted& one : wanted_) {
      if (one.place && !used.contains(static_cast<PackId>(one.place->pack))) one.place.reset();
    }
  }

  PackId send_pack(std::string& bytes, const PackIndex& index) {
    finish_pack(bytes, index);
    const std::uint64_t generation = packs_.ledger()->generation;
    // Positive, as the index needs it.
    const PackId pack =
        (Hash::of(random_bytes(16)).number() >> 2U << 1U) + (bytes.size() >= kLargePack ? 1 : 0);
    if (is_large(pack)) {
      packs_.s3().put(key_of(pack), bytes);
    } else if (packs_.s3().put_if(key_of(pack), bytes, "").tag.empty()) {
      fail(Errc::unavailable, "{} exists already", packs_.s3().url_of(key_of(pack)));
    }
    packs_.add(pack, bytes.size(), index, generation);
    return pack;
  }

  void send_rest(std::set<PackId>& named) {
    std::erase_if(wanted_, [](const Wanted& one) { return one.place.has_value(); });
    // They are used in turn, since fresh memory costs more than filling it does.
    std::array<std::string, kMaxInFlight + 1> buffers;
    std::size_t filled = 0;
    std::deque<std::future<PackId>> in_flight;
    for (auto next = wanted_.begin(); next != wanted_.end();) {
      std::string& bytes = buffers.at(filled++ % buffers.size());
      bytes.clear();
      bytes += store::preamble(store::kPackMagic);
      PackIndex index;
      for (; next != wanted_.end() && bytes.size() < kPackSize && index.items.size() < kMaxItems; ++next) {
        const std::string record = objects_.record(next->hash);
        if (bytes.size() >= kLargePack) bytes.reserve(kPackSize + 2_MiB);
        bytes += record;
        index.items.push_back({.hash = next->hash, .size = static_cast<std::uint32_t>(record.size())});
        if (!next->is_list) ++index.chunks;
      }
      result_.bytes += bytes.size();
      if (in_flight.size() == kMaxInFlight) {
        named.insert(in_flight.front().get());
        in_flight.pop_front();
      }
      const auto when =
          next == wanted_.end() && in_flight.empty() ? std::launch::deferred : std::launch::async;
      in_flight.push_back(std::async(when, &Upload::send_pack, this, std::ref(bytes), std::move(index)));
    }
    for (std::future<PackId>& pack : in_flight) named.insert(pack.get());
  }

  Packs& packs_;
  const store::ObjectStore& objects_;
  const Shipment& shipment_;
  std::set<PackId> held_;
  std::vector<Wanted> wanted_;
  Sent result_;
};

}  // namespace

Shipped upload(Bucket& bucket, const store::ObjectStore& objects, Shipment shipment) {
  Packs& packs = bucket.packs();
  for (int tries = 0; tries < kMaxTries; ++tries) {
    const Sent sent = Upload(packs, objects, shipment).run();
    const WallTime deadline = wall_now() + Millis(packs.ledger()->grace_ms / 2);
    if (!packs.confirm(sent.added)) continue;
    shipment.head.packs = sent.named;
    const Bucket::Written written = bucket.write(shipment.key, shipment.head, shipment.tag);
    // If the machine was suspended, or the write hung, collectors have not waited for it.
    if (!written.is_ours || wall_now() < deadline || packs.confirm(sent.added))
      return {.written = written, .sent = sent.bytes, .reused = sent.reused};
    shipment.tag = written.now.tag;
    std::erase_if(shipment.held, [&](PackId pack) { return !std::ranges::binary_search(sent.named, pack); });
  }
  fail(Errc::unavailable, "the bucket is being collected too often for an upload");
}

}  // namespace cubby::bucket
