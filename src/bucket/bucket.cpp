#include "bucket/bucket.hpp"

#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/walk.hpp"
#include "bucket/parallel.hpp"

namespace cubby::bucket {
namespace {

using namespace std::chrono_literals;

constexpr Millis kUsualGrace = 6h;
constexpr std::size_t kMaxRemembered = 200'000;

// Some stores accept the conditions and do not heed them.
void probe(S3& s3) {
  const std::string key = "probes/" + random_id();
  const auto writes = [&](const std::string& tag) { return s3.put_if(key, random_hex(32), tag).tag; };
  bool fences = false;
  try {
    const std::string first = writes("");
    const Rollback clear{[&] { s3.remove(key); }};
    fences = !first.empty() && writes("").empty() && !writes(first).empty() && writes(first).empty();
  } catch (const Error& error) {
    if (error.code() != Errc::unsupported) throw;
  }
  if (fences) return;
  fail(Errc::unsupported,
       "the store of {} has no conditional writes (If-Match and If-None-Match on PUT), without which two "
       "nodes could overwrite each other's work",
       s3.place().text());
}

std::string index_in(const std::string& directory, const std::string& id) {
  make_dirs(AT_FDCWD, directory, 0700);
  const std::string name = escaped(id) + ".db";
  const Fd all = open_dir(AT_FDCWD, directory);
  for (const std::string& other : list_dir(all.get())) {
    if (!other.starts_with(name)) remove_tree(all.get(), other);
  }
  return join_path(directory, name);
}

}  // namespace

Ledger join(S3& s3, std::optional<Millis> grace) {
  if (grace && *grace < 1s) fail(Errc::invalid_argument, "the grace period must be 1s or more");
  if (!s3.place().endpoint.empty()) s3.make_bucket();
  std::optional<S3::Object> stored = s3.get(kLedger);
  probe(s3);
  if (!stored) {
    Ledger fresh{.id = random_id(),
                 .grace_ms = static_cast<std::uint64_t>(grace.value_or(kUsualGrace).count()),
                 .collected_ms = to_epoch_ms(wall_now())};
    stored = s3.put_if(kLedger, wrap(wire::encode(fresh)), "").instead;
    if (!stored) return fresh;
  }
  Ledger ledger = read_ledger(stored->body, s3.url_of(kLedger));
  if (grace && *grace != Millis(ledger.grace_ms)) {
    fail(Errc::conflict, "{} has the grace period {}, which cannot be changed; leave that setting out",
         s3.place().text(), format_duration(Millis(ledger.grace_ms)));
  }
  return ledger;
}

Bucket::Bucket(Place place, Variables variables, const std::string& directory, const std::string& id)
    : s3_(std::move(place), std::move(variables)), packs_(s3_, index_in(directory, id), id) {}

Version Bucket::read(const std::string& key, Effort effort) {
  const std::optional<S3::Object> stored = s3_.get(key, effort);
  return stored ? Version{.tag = stored->tag, .head = read_head(stored->body, s3_.url_of(key))} : Version();
}

Version Bucket::read_or_discount(const std::string& key) {
  const std::optional<S3::Object> stored = s3_.get(key);
  try {
    return stored ? Version{.tag = stored->tag, .head = read_head(stored->body, s3_.url_of(key))} : Version();
  } catch (const Error& error) {
    if (error.code() != Errc::damaged) throw;
    return {.tag = stored.value_or(S3::Object()).tag, .head = {.is_removed = true}};
  }
}

Bucket::Written Bucket::write(const std::string& key, Head head, const std::string& tag, Effort effort) {
  head.nonce = random_bytes(8);
  if (head.made_ms == 0) head.made_ms = to_epoch_ms(wall_now());
  const S3::Outcome outcome = s3_.put_if(key, wrap(wire::encode(head)), tag, effort);
  if (!outcome.tag.empty()) return {.is_ours = true, .now = {.tag = outcome.tag, .head = std::move(head)}};
  if (!outcome.instead) return {};
  return {.now = {.tag = outcome.instead->tag, .head = read_head(outcome.instead->body, s3_.url_of(key))}};
}

std::map<std::string, Version> Bucket::list(const std::string& prefix,
                                            const std::function<void(const Error&)>& on_damage) {
  std::map<std::string, Version> found;
  std::vector<std::string> unread;
  s3_.list(prefix, [&](const Listed& object) {
    const std::scoped_lock lock(mutex_);
    const auto known = listed_.find(object.key);
    if (known != listed_.end() && known->second.tag == object.tag) {
      found.insert(*known);
    } else {
      unread.push_back(object.key);
    }
    return true;
  });
  in_parallel(unread.size(), [&](std::size_t at) {
    try {
      Version version = read(unread[at]);
      const std::scoped_lock lock(mutex_);
      if (version.tag.empty()) return;
      if (listed_.size() >= kMaxRemembered) listed_.clear();
      found[unread[at]] = listed_[unread[at]] = std::move(version);
    } catch (const Error& error) {
      if (error.code() != Errc::damaged || !on_damage) throw;
      const std::scoped_lock lock(mutex_);
      on_damage(error);
    }
  });
  return found;
}

bool Bucket::remove(const std::string& key, const Version& version, const std::string& own_node) {
  if (!write(key, version.head.tombstone(), version.tag).is_ours) return false;
  for (const std::string& id : version.head.ids) s3_.remove(kIds + escaped(id));
  if (version.head.holder != own_node) notify(version.head.holder, key);
  return true;
}

void Bucket::set_id(const std::string& id, const std::string& key, Effort effort) {
  s3_.put(kIds + escaped(id), key, effort);
}

std::string Bucket::key_with_id(const std::string& id, Effort effort) {
  const std::optional<S3::Object> stored = s3_.get(kIds + escaped(id), effort);
  return stored && stored->body.starts_with(kHeads) ? stored->body : "";
}

void Bucket::ring() {
  s3_.put(kBell, random_hex(32));
}

std::string Bucket::bell() {
  return s3_.get(kBell).value_or(S3::Object()).body;
}

void Bucket::notify(const std::string& node, const std::string& key) {
  if (node.empty()) return;
  try {
    s3_.put(fmt::format("{}{}/{}", kNotices, escaped(node), random_id()), key);
    ring();
  } catch (const Error& error) {
    log::info("node {} finds out at its next upload that {} has moved: {}", node, key, error.what());
  }
}

std::map<std::string, std::string> Bucket::notices(const std::string& node) {
  std::map<std::string, std::string> found;
  s3_.list(fmt::format("{}{}/", kNotices, escaped(node)), [&](const Listed& object) {
    if (auto notice = s3_.get(object.key)) found[object.key] = std::move(notice->body);
    return true;
  });
  return found;
}

}  // namespace cubby::bucket
