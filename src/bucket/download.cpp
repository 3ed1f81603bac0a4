#include "bucket/download.hpp"

#include <algorithm>

#include "bucket/parallel.hpp"
#include "store/pack.hpp"

namespace cubby::bucket {
namespace {

using store::Hash;
using store::Placed;

// Reading this much that is not needed is quicker than another request.
constexpr std::uint64_t kMaxGap = 16_KiB;
constexpr std::uint64_t kMaxRead = 16_MiB;
constexpr std::size_t kReaders = 6;

PackId pack_of(const store::Location& place) {
  return static_cast<PackId>(place.pack);
}

std::uint64_t start_of_lists(const PackIndex& index) {
  std::uint64_t offset = store::kPreambleSize;
  for (std::size_t at = 0; at < index.chunks; ++at) offset += index.items[at].size;
  return offset;
}

// Each is for one request.
std::vector<std::span<const Placed>> runs_of(std::vector<Placed>& objects) {
  std::ranges::sort(objects, {},
                    [](const Placed& one) { return std::pair(one.second.pack, one.second.offset); });
  std::vector<std::span<const Placed>> runs;
  for (auto first = objects.begin(); first != objects.end();) {
    auto last = first + 1;
    while (last != objects.end() && last->second.pack == first->second.pack &&
           last->second.offset - first->second.offset < kMaxRead &&
           last->second.offset <= last[-1].second.offset + last[-1].second.size + kMaxGap) {
      ++last;
    }
    runs.emplace_back(std::exchange(first, last), last);
  }
  return runs;
}

}  // namespace

Download::Download(Packs& packs, store::ObjectStore& objects, std::vector<PackId> named)
    : packs_(packs),
      objects_(objects),
      writer_(objects),
      unopened_(std::move(named)),
      reach_(*this, {.on_object = [this](const Hash& hash) { missing_.push_back(hash); }}) {
  // What is in those that this node has met before is most likely in its store.
  open_packs(/*even_known=*/false);
}

void Download::open_packs(bool even_known) const {
  const auto rest =
      std::ranges::partition(unopened_, [&](PackId pack) { return !even_known && packs_.size_of(pack) > 0; });
  const std::vector<PackId> chosen(rest.begin(), rest.end());
  unopened_.erase(rest.begin(), rest.end());
  std::vector<Packs::Tail> tails(chosen.size());
  in_parallel(chosen.size(), [&](std::size_t at) { tails[at] = packs_.learn(chosen[at]); });
  for (std::size_t at = 0; at < chosen.size(); ++at) {
    for (const auto& [hash, place] : tails[at].index.places(chosen[at])) places_.emplace(hash, place);
    tails_[chosen[at]] = std::move(tails[at]);
  }
}

const store::Location& Download::place_of(const Hash& hash) const {
  if (!places_.contains(hash)) open_packs(/*even_known=*/true);
  const auto found = places_.find(hash);
  if (found == places_.end())
    fail(Errc::damaged, "object {} is missing from {}", hash.hex(), packs_.s3().place().text());
  return found->second;
}

std::string Download::read(PackId pack, std::uint64_t offset, std::uint64_t size) const {
  if (const Packs::Tail& tail = tails_.at(pack); offset >= tail.start)
    return tail.bytes.substr(offset - tail.start, size);
  std::optional<S3::Object> part = packs_.s3().get_part(key_of(pack), offset, size);
  if (!part || part->body.size() != size)
    fail(Errc::damaged, "{} is {}", packs_.s3().url_of(key_of(pack)), part ? "cut short" : "missing");
  return std::move(part->body);
}

void Download::keep(store::ObjectWriter& writer, const Hash& hash, PackId pack,
                    std::string_view record) const {
  if (!record.starts_with(hash.bytes()) || !store::open_record(record))
    fail(Errc::damaged, "{} is damaged, in its object {}", packs_.s3().url_of(key_of(pack)), hash.hex());
  writer.put_record(hash, record);
}

std::string Download::get(const Hash& hash) const {
  if (writer_.has(hash)) return writer_.get(hash);
  const store::Location place = place_of(hash);
  Packs::Tail& tail = tails_.at(pack_of(place));
  if (place.offset < tail.start) {
    if (const std::uint64_t lists = start_of_lists(tail.index); place.offset >= lists) {
      tail.bytes.insert(0, read(pack_of(place), lists, tail.start - lists));
      tail.start = lists;
    }
  }
  keep(writer_, hash, pack_of(place), read(pack_of(place), place.offset, place.size));
  return writer_.get(hash);
}

void Download::want(const Hash& tree) {
  trees_.push_back(tree);
  reach_.add(tree);
}

void Download::fetch() {
  std::vector<Placed> objects;
  for (const Hash& hash : std::exchange(missing_, {})) {
    if (!writer_.has(hash)) objects.emplace_back(hash, place_of(hash));
  }
  const std::vector<std::span<const Placed>> runs = runs_of(objects);
  std::mutex mutex;
  const auto fetch_run = [&](std::size_t at) {
    const store::Location& first = runs[at].front().second;
    const store::Location& last = runs[at].back().second;
    const std::string bytes = read(pack_of(first), first.offset, last.offset + last.size - first.offset);
    const auto keep_all = [&](store::ObjectWriter& writer) {
      for (const auto& [hash, place] : runs[at])
        keep(writer, hash, pack_of(place),
             std::string_view(bytes).substr(place.offset - first.offset, place.size));
    };
    if (bytes.size() < 1_MiB) {
      const std::scoped_lock lock(mutex);
      return keep_all(writer_);
    }
    store::ObjectWriter own(objects_);
    keep_all(own);
    own.commit();
  };
  in_parallel(runs.size(), fetch_run, kReaders);
}

std::vector<store::Pin> Download::finish() {
  fetch();
  writer_.commit();
  std::vector<store::Pin> pins;
  pins.reserve(trees_.size());
  for (const Hash& tree : trees_) pins.push_back(objects_.pin(tree));
  return pins;
}

}  // namespace cubby::bucket
