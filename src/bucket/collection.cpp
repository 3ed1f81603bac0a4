#include "bucket/collection.hpp"

#include <unordered_set>
#include <utility>

#include "base/random.hpp"
#include "bucket/parallel.hpp"

namespace cubby::bucket {
namespace {

constexpr std::size_t kMaxCondemned = 200'000;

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

// False if another collector has changed it since it had that tag.
bool publish(S3& s3, Ledger& ledger, std::string& tag) {
  ledger.nonce = random_bytes(8);
  tag = s3.put_if(kLedger, wrap(wire::encode(ledger)), tag).tag;
  return !tag.empty();
}

}  // namespace

Collected collect(Bucket& bucket) {
  S3& s3 = bucket.s3();
  bucket.packs().ledger();
  S3::Object stored = s3.get(kLedger).value_or(S3::Object());
  Ledger ledger = read_ledger(stored.body, s3.url_of(kLedger));
  Collected collected{.grace = Millis(ledger.grace_ms)};
  const WallTime long_ago = wall_now() - collected.grace;
  const std::unordered_set<PackId> named = mark(bucket, long_ago, collected);

  std::map<PackId, std::uint64_t> since;
  for (const auto& [pack, time] : std::exchange(ledger.condemned, {})) since[pack] = time;
  const std::set<PackId> doomed(ledger.doomed.begin(), ledger.doomed.end());
  std::vector<PackId> fresh;
  s3.list(kPacks, [&](const Listed& object) {
    const std::optional<PackId> pack = pack_with_key(object.key);
    if (!pack || doomed.contains(*pack)) return true;
    if (named.contains(*pack) || (!since.contains(*pack) && (object.modified > long_ago ||
                                                             fresh.size() + since.size() >= kMaxCondemned))) {
      ++collected.kept;
    } else if (!since.contains(*pack)) {
      fresh.push_back(*pack);
    } else if (WallTime(Millis(since[*pack])) < long_ago) {
      ledger.doomed.push_back(*pack);
    } else {
      ledger.condemned.push_back({.pack = *pack, .since_ms = since[*pack]});
    }
    return true;
  });
  // Their time runs from when writers can see it.
  ledger.collected_ms = to_epoch_ms(wall_now());
  for (const PackId pack : fresh) ledger.condemned.push_back({.pack = pack, .since_ms = ledger.collected_ms});
  if (!publish(s3, ledger, stored.tag))
    fail(Errc::conflict, "another node has collected the bucket meanwhile");
  collected.condemned = ledger.condemned.size();
  collected.deleted = ledger.doomed.size();

  in_parallel(ledger.doomed.size(), [&](std::size_t at) { s3.remove(key_of(ledger.doomed[at])); });
  if (!std::exchange(ledger.doomed, {}).empty()) {
    ++ledger.generation;
    publish(s3, ledger, stored.tag);  // or else the next collector does
  }
  std::vector<std::string> unread;
  s3.list(kNotices, [&](const Listed& notice) {
    if (notice.modified < long_ago - std::chrono::hours(1)) unread.push_back(notice.key);
    return true;
  });
  in_parallel(unread.size(), [&](std::size_t at) { s3.remove(unread[at]); });
  return collected;
}

}  // namespace cubby::bucket
