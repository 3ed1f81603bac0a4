#include "bucket/collection.hpp"

#include <unordered_set>
#include <utility>

#include "base/log.hpp"
#include "base/random.hpp"
#include "bucket/parallel.hpp"

namespace cubby::bucket {
namespace {

constexpr std::size_t kMaxCondemned = 200'000;  // large packs
constexpr std::size_t kRollSize = 100'000;
constexpr std::size_t kDeleters = 16;
constexpr Millis kRounding = std::chrono::seconds(1);  // of a listing's times

// Returns the packs that heads name. Those that have expired with nobody to remove them go on the way.
std::unordered_set<PackId> mark(Bucket& bucket, WallTime long_ago, Collected& collected) {
  std::unordered_set<PackId> named;
  for (const auto& [key, version] : bucket.list(kHeads)) {
    const Head& head = version.head;
    // A node that comes back must still learn that a secret was removed.
    const bool is_old = WallTime(Millis(head.made_ms)) < long_ago && !key.starts_with(kCommons);
    if (head.is_removed && is_old && bucket.read(key).tag == version.tag)
      bucket.s3().remove(key, version.tag);
    const bool has_expired = head.expiry_ms != 0 && WallTime(Millis(head.expiry_ms)) < long_ago;
    if (head.is_removed || (has_expired && bucket.remove(key, version, ""))) continue;

    named.insert(head.packs.begin(), head.packs.end());
    ++collected.heads;
  }
  return named;
}

class Collection {
 public:
  explicit Collection(Bucket& bucket)
      : s3_(bucket.s3()),
        stored_(s3_.get(kLedger).value_or(S3::Object())),
        ledger_(read_ledger(stored_.body, s3_.url_of(kLedger))),
        result_{.grace = Millis(ledger_.grace_ms)},
        long_ago_(wall_now() - result_.grace),
        named_(mark(bucket, long_ago_, result_)) {}

  Collected run() {
    collect_large_packs();
    collect_small_packs();
    std::vector<std::string> unread;
    s3_.list(kNotices, [&](const Listed& notice) {
      if (notice.modified < long_ago_ - std::chrono::hours(1)) unread.push_back(notice.key);
      return true;
    });
    in_parallel(unread.size(), [&](std::size_t at) { s3_.remove(unread[at]); });
    return result_;
  }

 private:
  void publish() {
    ledger_.nonce = random_bytes(8);
    stored_.tag = s3_.put_if(kLedger, wrap(wire::encode(ledger_)), stored_.tag).tag;
    if (stored_.tag.empty()) fail(Errc::conflict, "another node has collected the bucket meanwhile");
  }

  void each_pack(const char* prefix, const std::function<void(PackId, WallTime written)>& visit) {
    s3_.list(prefix, [&](const Listed& object) {
      if (const std::optional<PackId> pack = pack_with_key(object.key)) visit(*pack, object.modified);
      return true;
    });
  }

  void delete_packs(const std::vector<PackId>& packs) {
    in_parallel(packs.size(), [&](std::size_t at) { s3_.remove(key_of(packs[at])); }, kDeleters);
    result_.deleted += packs.size();
  }

  void collect_large_packs() {
    std::map<PackId, std::uint64_t> since;
    for (const auto& [pack, time] : std::exchange(ledger_.condemned, {})) since[pack] = time;
    const std::set<PackId> doomed(ledger_.doomed.begin(), ledger_.doomed.end());
    std::vector<PackId> fresh;
    each_pack(kLargePacks, [&](PackId pack, WallTime written) {
      if (doomed.contains(pack)) return;
      const bool must_wait = written > long_ago_ || fresh.size() + since.size() >= kMaxCondemned;
      if (named_.contains(pack) || (!since.contains(pack) && must_wait)) {
        ++result_.kept;
      } else if (!since.contains(pack)) {
        fresh.push_back(pack);
      } else if (WallTime(Millis(since[pack])) < long_ago_) {
        ledger_.doomed.push_back(pack);
      } else {
        ledger_.condemned.push_back({.pack = pack, .since_ms = since[pack]});
      }
    });
    // Their time runs from when writers can see it.
    ledger_.collected_ms = to_epoch_ms(wall_now());
    for (const PackId pack : fresh)
      ledger_.condemned.push_back({.pack = pack, .since_ms = ledger_.collected_ms});
    publish();
    result_.condemned += ledger_.condemned.size();
    if (ledger_.doomed.empty()) return;
    delete_packs(std::exchange(ledger_.doomed, {}));
    ++ledger_.generation;
    publish();  // or else the next collector does
  }

  // One that is damaged is dropped, and its packs come onto a later one.
  Roll read(const std::string& key) {
    try {
      const std::optional<S3::Object> stored = s3_.get(key);
      return stored ? read_roll(stored->body, s3_.url_of(key)) : Roll();
    } catch (const Error& error) {
      if (error.code() != Errc::damaged) throw;
      log::info("{}", error.what());
      return {};
    }
  }

  // Returns how many packs are on rolls whose time has not come.
  std::uint64_t carry_out_rolls() {
    std::uint64_t waiting = 0;
    s3_.list(kCondemned, [&](const Listed& object) {
      Roll roll = read(object.key);

      if (object.modified + kRounding >= long_ago_) {
        waiting += roll.packs.size();
        return true;
      }
      std::erase_if(roll.packs, [&](PackId pack) { return named_.contains(pack); });
      delete_packs(roll.packs);
      s3_.remove(object.key);
      return true;
    });
    return waiting;
  }

  // A roll's age counts for the horizon's too, so the horizon is published first.
  void write(Roll& roll) {
    if (roll.packs.empty()) return;
    if (WallTime(Millis(ledger_.horizon_ms)) < long_ago_) {
      ledger_.horizon_ms = to_epoch_ms(long_ago_);
      ++ledger_.generation;
      publish();
    }
    s3_.put(kCondemned + random_id(), wrap(wire::encode(roll)));
    has_written_ = true;
    result_.condemned += std::exchange(roll.packs, {}).size();
  }

  // While rolls are waiting, no more are written, since they would have the same packs.
  void collect_small_packs() {
    const std::uint64_t waiting = carry_out_rolls();
    std::uint64_t others = 0;
    Roll roll;
    each_pack(kSmallPacks, [&](PackId pack, WallTime written) {
      if (waiting > 0 || named_.contains(pack) || written >= long_ago_) {
        ++others;
        return;
      }
      roll.packs.push_back(pack);
      if (roll.packs.size() == kRollSize) write(roll);
    });
    write(roll);
    // The next run that is due must find that the rolls are too.
    if (has_written_) {
      ledger_.collected_ms = to_epoch_ms(wall_now() + kRounding);
      publish();
    }
    result_.condemned += waiting;
    result_.kept += others - std::min(others, waiting);
  }

  S3& s3_;
  S3::Object stored_;
  Ledger ledger_;
  Collected result_;
  WallTime long_ago_;  // a grace period before the heads were read
  std::unordered_set<PackId> named_;
  bool has_written_ = false;  // a roll
};

}  // namespace

Collected collect(Bucket& bucket) {
  bucket.packs().ledger();  // it throws if the bucket has been emptied
  return Collection(bucket).run();
}

}  // namespace cubby::bucket
