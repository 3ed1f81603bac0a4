#include "store/contents.hpp"

#include <algorithm>
#include <array>
#include <deque>

#include "base/fs.hpp"
#include "store/list.hpp"

namespace cubby::store {
namespace {

constexpr std::size_t kMinChunk = 16_KiB;
constexpr std::size_t kUsualChunk = 64_KiB;
constexpr std::uint64_t kMeanListExtents = 256;
constexpr std::size_t kMaxListExtents = 2048;

// SplitMix64 from zero. Other numbers would cut files elsewhere, and share nothing with what is stored.
constexpr auto kGear = [] {
  std::array<std::uint64_t, 256> gear{};
  std::uint64_t state = 0;
  for (std::uint64_t& value : gear) {
    value = state += 0x9E3779B97F4A7C15U;
    value = (value ^ value >> 30U) * 0xBF58476D1CE4E5B9U;
    value = (value ^ value >> 27U) * 0x94D049BB133111EBU;
    value ^= value >> 31U;
  }
  return gear;
}();

}  // namespace

class ExtentLists {
 public:
  explicit ExtentLists(ObjectWriter& writer) : writer_(writer) {}

  void add_hole(std::uint64_t size) {
    if (size > 0) add({.size = size});
  }

  // Returns how much of `data` it took: all, if that is the end of a stretch.
  std::size_t add_data(std::string_view data, bool is_last) {
    std::size_t taken = 0;
    while (data.size() - taken >= (is_last ? 1 : kMaxChunk)) {
      const std::size_t length = chunk_length(data.substr(taken));
      add({.object = writer_.put(data.substr(taken, length)), .size = length});
      taken += length;
    }
    return taken;
  }

  void finish(Entry& entry) {
    entry.text.clear();
    if (lists_.empty() && extents_.size() == 1 && extents_[0].object) {
      entry.object = extents_[0].object;
      entry.depth = 0;
      return;
    }
    end_list();
    entry.object = lists_.size() == 1 ? lists_[0].object : write_list(writer_, lists_);
    entry.depth = lists_.size() == 1 ? 1 : 2;
  }

 private:
  void add(const Extent& extent) {
    // The least length keeps a file of one repeated chunk from having a list for each.
    if (extents_.size() >= kMaxListExtents || (extents_.size() >= kMeanListExtents / 8 &&
                                               extents_.back().object.number() % kMeanListExtents == 1)) {
      end_list();
    }
    extents_.push_back(extent);
  }

  void end_list() {
    Extent list{.object = write_list(writer_, extents_)};
    for (const Extent& extent : std::exchange(extents_, {})) list.size += extent.size;
    lists_.push_back(list);
  }

  ObjectWriter& writer_;
  std::vector<Extent> extents_;
  std::vector<Extent> lists_;
};

namespace {

void keep_inline(std::string data, Entry& entry) {
  entry.text = std::move(data);
  entry.object = {};
  entry.depth = 0;
}

// NOLINTNEXTLINE(misc-no-recursion): two levels at most
void visit_extents(const ObjectSource& objects, const Extent& whole, unsigned depth, std::uint64_t offset,
                   const std::function<void(const Extent&, std::uint64_t)>& visit) {
  if (depth == 0) return visit(whole, offset);
  for (const Extent& extent : read_extents(objects, whole, depth)) {
    visit_extents(objects, extent, depth - 1, offset, visit);
    offset += extent.size;
  }
}

bool is_zeros(int file, std::uint64_t from, std::uint64_t to) {
  bool zeros = true;
  each_data_range(file, from, to, [&](std::uint64_t start, std::uint64_t end) {
    for (; zeros && start < end; start += kMaxChunk) {
      const std::string data = read_at(file, start, std::min(end - start, kMaxChunk), "a file");
      zeros = data.find_first_not_of('\0') == std::string::npos;
    }
  });
  return zeros;
}

}  // namespace

// FastCDC: a rolling hash of the last 64 bytes, with a cut that is harder to hit before the usual size.
std::size_t chunk_length(std::string_view data) {
  const std::size_t end = std::min(data.size(), kMaxChunk);
  std::uint64_t hash = 0;
  std::size_t at = kMinChunk;
  for (const auto& [limit, bits] : {std::pair(std::min(end, kUsualChunk), 18U), std::pair(end, 14U)}) {
    const std::uint64_t threshold = std::uint64_t{1} << (64U - bits);
    while (at < limit) {
      hash = (hash << 1U) + kGear[static_cast<std::uint8_t>(data[at++])];
      if (hash < threshold) return at;
    }
  }
  return end;
}

void store_contents(ObjectWriter& writer, int file, Entry& entry,
                    const std::function<void()>& between_chunks) {
  const auto read = [&](std::uint64_t offset, std::uint64_t size) {
    std::string data = read_at(file, offset, size, entry.name);
    data.resize(size);
    return data;
  };
  if (entry.size <= kMaxInline) return keep_inline(read(0, entry.size), entry);
  ExtentLists lists(writer);
  std::uint64_t done = 0;
  const auto add_range = [&](std::uint64_t start, std::uint64_t end) {
    lists.add_hole(start - done);
    for (done = start; done < end;) {
      between_chunks();
      const std::uint64_t size = std::min(end - done, 8 * kMaxChunk);
      done += lists.add_data(read(done, size), done + size == end);
    }
  };
  // One block has no hole worth two system calls.
  if (entry.size <= 4_KiB) {
    add_range(0, entry.size);
  } else {
    each_data_range(file, 0, entry.size, add_range);
  }
  lists.add_hole(entry.size - done);
  lists.finish(entry);
}

void store_contents(ObjectWriter& writer, std::string_view data, Entry& entry) {
  entry.size = data.size();
  if (data.size() <= kMaxInline) return keep_inline(std::string(data), entry);
  ExtentLists lists(writer);
  lists.add_data(data, /*is_last=*/true);
  lists.finish(entry);
}

ContentsWriter::ContentsWriter(ObjectWriter& writer, std::uint64_t least_size)
    : lists_(std::make_unique<ExtentLists>(writer)), least_size_(least_size) {}

ContentsWriter::~ContentsWriter() = default;

void ContentsWriter::skip_to(std::uint64_t offset) {
  if (offset <= kMaxInline) return pending_.resize(offset);
  lists_->add_data(pending_, /*is_last=*/true);
  lists_->add_hole(offset - end());
  pending_.clear();
  start_ = offset;
}

void ContentsWriter::add(std::uint64_t offset, std::string_view data) {
  if (offset > end()) skip_to(offset);
  if (pending_.append(data).size() < 4 * kMaxChunk) return;
  const std::size_t taken = lists_->add_data(pending_, /*is_last=*/false);
  pending_.erase(0, taken);
  start_ += taken;
}

void ContentsWriter::finish(Entry& entry) {
  entry.size = std::max(least_size_, end());
  skip_to(entry.size);
  if (entry.size <= kMaxInline) return keep_inline(std::move(pending_), entry);
  lists_->finish(entry);
}

std::vector<Extent> read_extents(const ObjectSource& objects, const Extent& whole, unsigned depth) {
  std::vector<Extent> extents = read_list<Extent>(objects, whole.object);
  std::uint64_t left = whole.size;
  for (const Extent& extent : extents) {
    if (extent.size == 0 || extent.size > left || (depth == 1 && extent.object && extent.size > kMaxChunk)) {
      fail(Errc::damaged, "list {} does not fit its file", whole.object.hex());
    }
    left -= extent.size;
  }
  if (left != 0) fail(Errc::damaged, "list {} does not fill its file", whole.object.hex());
  return extents;
}

void each_extent(const ObjectSource& objects, const Entry& entry,
                 const std::function<void(const Extent&, std::uint64_t)>& visit) {
  if (!entry.object) return;
  if (entry.depth == 0 && entry.size > kMaxChunk) fail(Errc::damaged, "its one chunk cannot be that large");
  visit_extents(objects, {.object = entry.object, .size = entry.size}, entry.depth, 0, visit);
}

void read_contents(const ObjectSource& objects, const Entry& entry, const DataVisitor& visit) {
  if (!entry.object && !entry.text.empty()) visit(0, entry.text);
  each_extent(objects, entry, [&](const Extent& extent, std::uint64_t offset) {
    if (!extent.object) return;
    const std::string data = objects.get(extent.object);
    if (data.size() != extent.size) fail(Errc::damaged, "chunk {} has the wrong size", extent.object.hex());
    visit(offset, data);
  });
}

Source contents_source(const ObjectSource& objects, const Entry& entry) {
  std::deque<Extent> extents;
  each_extent(objects, entry,
              [&](const Extent& extent, std::uint64_t /*offset*/) { extents.push_back(extent); });
  return [&objects, extents = std::move(extents), part = entry.text,
          taken = std::size_t{0}](std::span<char> buffer) mutable {
    if (taken == part.size() && !extents.empty()) {
      Extent& next = extents.front();
      part = next.object ? objects.get(next.object) : std::string(std::min(next.size, kMaxChunk), '\0');
      taken = 0;
      next.size -= std::min(next.size, part.size());
      if (next.object || next.size == 0) extents.pop_front();
    }
    const std::size_t count = part.copy(buffer.data(), buffer.size(), taken);
    taken += count;
    return count;
  };
}

bool has_contents(const ObjectSource& objects, const Entry& entry, int file,
                  const std::function<void()>& between_chunks) {
  if (static_cast<std::uint64_t>(stat_fd(file).st_size) != entry.size) return false;
  if (!entry.object) return read_at(file, 0, entry.size, entry.name) == entry.text;
  bool same = true;
  each_extent(objects, entry, [&](const Extent& extent, std::uint64_t offset) {
    if (!same) return;
    if (between_chunks) between_chunks();
    same = extent.object ? Hash::of(read_at(file, offset, extent.size, entry.name)) == extent.object
                         : is_zeros(file, offset, offset + extent.size);
  });
  return same;
}

}  // namespace cubby::store
