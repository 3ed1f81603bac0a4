#include "bucket/packs.hpp"

#include <algorithm>

#include "bucket/parallel.hpp"

namespace cubby::bucket {
namespace {

using namespace std::chrono_literals;

// Most small packs are no larger.
constexpr std::uint64_t kFirstRead = 64_KiB;
constexpr std::size_t kMaxListed = 10'000;
constexpr std::size_t kMaxLearned = 1000;

store::PackId in_index(PackId pack) {
  return static_cast<store::PackId>(pack);
}

}  // namespace

std::shared_ptr<const Ledger> Packs::ledger() {
  const WallTime now = wall_now();
  if (const std::scoped_lock lock(mutex_); ledger_ && now >= read_at_) {
    if (now - read_at_ < std::min<Millis>(Millis(ledger_->grace_ms / 4), 1min)) return ledger_;
  }
  const std::optional<S3::Object> stored = s3_.get(kLedger);
  const auto fresh =
      std::make_shared<const Ledger>(stored ? read_ledger(stored->body, s3_.url_of(kLedger)) : Ledger());
  if (fresh->id != id_) {
    fail(Errc::conflict, "{} has been emptied since this home joined it; `cubby remote set` joins it anew",
         s3_.place().text());
  }
  const std::scoped_lock lock(mutex_);
  if (ledger_ && read_at_ > now && read_at_ <= wall_now()) return ledger_;
  if (!ledger_ || ledger_->generation != fresh->generation) seen_.clear();
  barred_ = {fresh->doomed.begin(), fresh->doomed.end()};
  for (const Ledger::Condemned& one : fresh->condemned) barred_.insert(one.pack);
  read_at_ = now;
  return ledger_ = fresh;
}

// By a listing, which gives the same time as it does to a collector.
bool Packs::is_fit(PackId pack, const Ledger& ledger) {
  const std::string key = key_of(pack);
  bool is_fit = false;
  s3_.list(key, [&](const Listed& object) {
    is_fit = object.key == key && object.size == size_of(pack) &&
             (is_large(pack) || object.modified >= WallTime(Millis(ledger.horizon_ms)));
    return false;
  });
  return is_fit;
}

bool Packs::may_name(PackId pack) {
  const std::shared_ptr<const Ledger> recent = ledger();
  {
    const std::scoped_lock lock(mutex_);
    wanted_[pack] = wall_now();
    if (barred_.contains(pack) || seen_.contains(pack)) return !barred_.contains(pack);
  }
  if (!is_fit(pack, *recent)) return false;
  const std::scoped_lock lock(mutex_);
  if (recent->generation == ledger_->generation) seen_.insert(pack);
  return true;
}

bool Packs::confirm(const std::vector<PackId>& packs) {
  constexpr int kMaxRounds = 5;
  for (int round = 0; round < kMaxRounds; ++round) {
    const std::uint64_t generation = ledger()->generation;
    std::atomic<bool> may_name_all = true;
    in_parallel(packs.size(), [&](std::size_t at) {
      if (!may_name(packs[at])) may_name_all = false;
    });
    if (!may_name_all) return false;
    const bool is_same = ledger()->generation == generation;
    const std::scoped_lock lock(mutex_);
    if (is_same && std::ranges::none_of(packs, [&](PackId pack) { return barred_.contains(pack); }))
      return true;
  }
  return false;
}

std::uint64_t Packs::size_of(PackId pack) {
  const std::scoped_lock lock(mutex_);
  const auto found = sizes_.find(in_index(pack));
  return found == sizes_.end() ? 0 : found->second;
}

std::optional<store::Location> Packs::find(const store::Hash& object) {
  const std::scoped_lock lock(mutex_);
  return index_.find(object);
}

Packs::Tail Packs::learn(PackId pack) {
  const std::string key = key_of(pack);
  std::optional<S3::Object> end = s3_.get_end(key, kFirstRead);
  if (end && index_size(end->body) > end->body.size()) end = s3_.get_end(key, index_size(end->body));
  if (!end) fail(Errc::damaged, "{} is missing", s3_.url_of(key));
  std::optional<PackIndex> index = read_index(end->body, end->size);
  if (!index || end->body.size() > end->size)
    fail(Errc::damaged, "{} is damaged, in its index", s3_.url_of(key));
  add(pack, end->size, *index, /*generation=*/kMaxSize);
  return {.index = std::move(*index), .start = end->size - end->body.size(), .bytes = std::move(end->body)};
}

void Packs::look_around() {
  std::multimap<WallTime, PackId, std::greater<>> newest;
  std::size_t listed = 0;
  s3_.list(kLargePacks, [&](const Listed& object) {
    if (const auto pack = pack_with_key(object.key); pack && size_of(*pack) == 0)
      newest.emplace(object.modified, *pack);
    return ++listed < kMaxListed;
  });
  std::vector<PackId> chosen;
  for (auto at = newest.begin(); at != newest.end() && chosen.size() < kMaxLearned; ++at)
    chosen.push_back(at->second);
  in_parallel(chosen.size(), [&](std::size_t at) {
    try {
      learn(chosen[at]);
    } catch (const Error& error) {
      if (error.code() != Errc::damaged) throw;
    }
  });
}

void Packs::add(PackId pack, std::uint64_t size, const PackIndex& index, std::uint64_t generation) {
  const std::scoped_lock lock(mutex_);
  index_.add(in_index(pack), size, index.places(pack));
  sizes_[in_index(pack)] = size;
  wanted_[pack] = wall_now();
  if (ledger_ && generation == ledger_->generation) seen_.insert(pack);
}

void Packs::forget_all_but(const std::set<PackId>& kept) {
  const WallTime long_ago = wall_now() - Millis(ledger()->grace_ms);
  std::set<store::PackId> dropped;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(wanted_, [&](const auto& entry) { return entry.second < long_ago; });
    for (const auto& [pack, size] : sizes_) {
      if (!kept.contains(static_cast<PackId>(pack)) && !wanted_.contains(static_cast<PackId>(pack)))
        dropped.insert(pack);
    }
  }
  for (store::Hash after; !dropped.empty();) {
    const std::scoped_lock lock(mutex_);
    const std::vector<store::Placed> page = index_.page(after, 2048);
    if (page.empty()) break;
    after = page.back().first;
    std::vector<store::Hash> objects;
    for (const auto& [hash, place] : page) {
      if (dropped.contains(place.pack)) objects.push_back(hash);
    }
    index_.remove(objects);
  }
  const std::scoped_lock lock(mutex_);
  for (const store::PackId pack : dropped) {
    index_.remove_pack(pack);
    sizes_.erase(pack);
    seen_.erase(static_cast<PackId>(pack));
  }
}

}  // namespace cubby::bucket
