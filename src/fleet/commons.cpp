#include "fleet/commons.hpp"

#include "base/log.hpp"
#include "bucket/download.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;
using bucket::Version;

constexpr auto kRetryGap = 3s;

store::Hash digest_of(const Item& item) {
  return item.record.empty() ? store::Hash() : store::Hash::of(item.record);
}

// One that fails does not keep the others back.
Task<> first_failure(Task<> step, std::exception_ptr& first) {
  const std::exception_ptr failure = co_await attempt(std::move(step));
  if (!first) first = failure;
}

}  // namespace

Commons::Commons(engine::Engine& engine, Remote& remote, Group group, Tell tell)
    : engine_(engine),
      remote_(remote),
      group_(group),
      tell_(std::move(tell)),
      prefix_(fmt::format(
          "{}{}/", bucket::kCommons,
          group == Group::assets ? "open" : engine.keyring().sealer().name_for("the place of credentials"))) {
}

Task<> Commons::start() {
  const auto read = [&](store::Catalog& catalog) {
    for (const auto& [key, record] : catalog.holdings().all()) {
      if (key.starts_with(prefix_)) known_[key.substr(prefix_.size())] = wire::decode<Known>(record);
    }
  };
  co_await engine_.with_catalog(read);
  tasks_.spawn("sharing with other nodes", keep_in_step());
}

Task<> Commons::shut_down() {
  stopping_ = true;
  changed_.notify();
  co_await tasks_.join();
  (co_await turns_.enter()).reset();
}

void Commons::on_change() {
  has_changed_ = true;
  changed_.notify();
}

void Commons::on_bell() {
  has_rung_ = true;
  changed_.notify();
}

std::set<bucket::PackId> Commons::packs() const {
  std::set<bucket::PackId> all;
  for (const auto& [id, known] : known_)
    all.insert(known.version.head.packs.begin(), known.version.head.packs.end());
  return all;
}

std::set<store::Hash> Commons::trees() const {
  std::set<store::Hash> all;
  for (const auto& [id, known] : known_)
    all.insert(known.version.head.trees.begin(), known.version.head.trees.end());
  return all;
}

Task<Inventory> Commons::inventory() {
  return group_ == Group::credentials ? credentials_of(engine_) : assets_of(engine_, tell_ != nullptr);
}

Item Commons::open(const std::string& id, const bucket::Head& head) const {
  const std::string url = remote_.bucket().s3().url_of(prefix_ + id);
  auto item = in_context(url, [&] {
    return wire::decode<Item>(group_ == Group::assets
                                  ? head.details
                                  : engine_.keyring().sealer().open(head.details, "the record " + id));
  });
  // Only what this node's key has sealed may be a credential.
  if (item.id() != id || (item.kind < Item::Kind::image) != (group_ == Group::credentials))
    fail(Errc::damaged, "{} is damaged", url);
  return item;
}

Task<> Commons::remember(std::string id, Known known) {
  const auto write = [&](store::Catalog& catalog) {
    catalog.holdings().put(prefix_ + id, wire::encode(known));
  };
  co_await engine_.with_catalog(write);
  known_[id] = std::move(known);
}

// `own` is the digest of this node's record.
Task<> Commons::take_in(Item item, Version version, store::Hash own) {
  const std::string id = item.id();
  const bool is_new = !known_.contains(id);
  const store::Hash theirs = digest_of(item);
  const store::Hash agreed = is_new ? store::Hash() : known_[id].digest;
  Known known{.version = std::move(version), .digest = theirs};
  if (own != theirs && (own == agreed || (is_new && theirs && tell_))) {
    co_await apply(engine_, std::move(item));
  } else if (own != theirs && is_new && theirs) {
    log::info("{} differs from the bucket's, and both stay as they are until one is changed", item.text());
    known.digest = own;
  }
  co_await remember(id, std::move(known));
}

Task<> Commons::take_in() {
  std::exception_ptr failure;
  const auto list = [&] {
    return remote_.bucket().list(prefix_,
                                 [&](const Error& error) { failure = std::make_exception_ptr(error); });
  };
  const std::map<std::string, Version> listed = co_await remote_.queries().run(list);
  // What the bucket has lost goes up again.
  if (!failure)
    std::erase_if(known_, [&](const auto& entry) { return !listed.contains(prefix_ + entry.first); });
  std::vector<std::pair<Item, Version>> news;
  std::vector<std::vector<store::Pin>> pins;
  for (const auto& [key, version] : listed) {
    const std::string id = key.substr(prefix_.size());
    if (known_.contains(id) && known_[id].version.tag == version.tag) continue;
    try {
      Item item = open(id, version.head);
      if (item.kind > Item::Kind::pool || (item.kind == Item::Kind::pool && !tell_)) continue;
      const auto fetch = [&, &packs = version.head.packs] {
        bucket::Download download(remote_.bucket().packs(), engine_.vault().objects(), packs);
        for (const store::Hash& tree : item.trees) download.want(tree);
        return download.finish();
      };
      if (!item.trees.empty()) pins.push_back(co_await remote_.transfers().run(fetch));
      news.emplace_back(std::move(item), version);
    } catch (const Error& error) {
      if (error.code() != Errc::damaged) throw;
      failure = std::current_exception();
    }
  }
  // Only now, since fetching may have taken long.
  Inventory own;
  if (!news.empty()) own = co_await inventory();
  for (const auto& [item, version] : news)
    co_await first_failure(take_in(item, version, digest_of(own.items[item.id()])), failure);
  if (failure) std::rethrow_exception(failure);
}

Task<> Commons::send(std::string id, Item item) {
  const Version last = known_.contains(id) ? known_[id].version : Version();
  if (item.record.empty()) {
    const Item old = open(id, last.head);
    item = {.kind = old.kind, .names = old.names};
  }
  std::vector<store::Pin> pins;
  if (!item.record.empty()) pins = co_await complete(engine_, item);
  const std::string plain = wire::encode(item);
  const bucket::Head head{.epoch = last.head.epoch + 1,
                          .is_removed = item.record.empty(),
                          .trees = item.trees,
                          .details = group_ == Group::assets
                                         ? plain
                                         : engine_.keyring().sealer().seal(plain, "the record " + id)};
  const auto write = [&] {
    bucket::Shipment shipment{.key = prefix_ + id,
                              .head = head,
                              .tag = last.tag,
                              .held = last.head.packs,
                              .is_whole = true,
                              .looks_around = !tell_};
    for (const store::Hash& tree : item.trees) shipment.trees.emplace_back(store::Hash(), tree);
    return bucket::upload(remote_.bucket(), engine_.vault().objects(), std::move(shipment)).written;
  };
  owes_bell_ = true;
  const bucket::Bucket::Written written = co_await remote_.transfers().run(write);
  if (!written.is_ours) has_rung_ = has_changed_ = true;
  if (!written.is_ours) co_return;
  const Known known{.version = written.now, .digest = digest_of(item)};
  co_await remember(id, known);
}

// Whether others have news.
Task<bool> Commons::send_out() {
  Inventory own = co_await inventory();
  for (const auto& [id, known] : known_) own.items[id];
  std::exception_ptr failure;
  for (const auto& [id, item] : own.items) {
    if (digest_of(item) == (known_.contains(id) ? known_[id].digest : store::Hash())) continue;
    co_await first_failure(send(id, item), failure);
    if (failure && remote_.bucket().s3().is_ailing()) break;
  }
  const bool has_news = owes_bell_;
  if (has_news) co_await remote_.queries().run([&] { remote_.bucket().ring(); });
  owes_bell_ = false;
  if (failure) std::rethrow_exception(failure);
  co_return has_news;
}

Task<> Commons::refresh() {
  const auto turn = co_await turns_.enter();
  if (!stopping_) co_await take_in();
}

Task<> Commons::keep_in_step() {
  while (!stopping_) {
    if (!has_changed_ && !has_rung_) {
      co_await changed_.wait();
      continue;
    }
    is_busy_ = true;
    has_changed_ = false;
    const bool reads = std::exchange(has_rung_, false);
    bool is_passing = false;
    try {
      auto turn = co_await turns_.enter();
      std::exception_ptr failure;
      if (reads) co_await first_failure(take_in(), failure);
      const bool has_news = co_await send_out();
      turn.reset();
      if (has_news && tell_) co_await tell_();
      if (failure) std::rethrow_exception(failure);
      problem_.clear();
    } catch (const Error& error) {
      if (std::exchange(problem_, error.what()) != problem_ && !stopping_)
        log::info("sharing with other nodes: {}", problem_);
      is_passing = error.code() != Errc::damaged;
    }
    is_busy_ = false;
    changed_.notify();
    for (const auto until = Clock::now() + kRetryGap; is_passing && !stopping_ && Clock::now() < until;)
      co_await changed_.wait_until(until);
    has_rung_ = has_rung_ || is_passing;
  }
}

Task<bool> Commons::settle(Clock::time_point deadline) {
  while ((is_busy_ || has_changed_) && !remote_.bucket().s3().is_ailing() && !stopping_ &&
         Clock::now() < deadline)
    co_await changed_.wait_until(std::min(deadline, Clock::now() + 1s));
  co_return !is_busy_ && !has_changed_ && problem_.empty();
}

}  // namespace cubby::fleet
