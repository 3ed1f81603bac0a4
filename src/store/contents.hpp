// A file's contents: chunks that are cut where the data says, so that an edit changes only those around it,
// and holes.
#pragma once

#include <functional>

#include "store/entry.hpp"
#include "store/object_store.hpp"

namespace cubby::store {

// A stretch of a file: a chunk, a list of further extents, or with no object a hole.
struct Extent {
  Hash object;
  std::uint64_t size = 0;
  static auto fields(auto& m) { return std::tie(m.object, m.size); }
};

// The length of the first chunk of `data`. All that remains of a file must be given, or kMaxChunk at least.
constexpr std::size_t kMaxChunk = 256_KiB;
std::size_t chunk_length(std::string_view data);

// These make `entry` refer to the contents. A file is read up to `entry.size`, and zeros stand for whatever
// it has lost meanwhile. `between_chunks` may throw to give up.
void store_contents(ObjectWriter& writer, int file, Entry& entry,
                    const std::function<void()>& between_chunks);
void store_contents(ObjectWriter& writer, std::string_view data, Entry& entry);

class ExtentLists;

// The same, for contents that come in order, part by part. What is skipped is a hole.
class ContentsWriter {
 public:
  explicit ContentsWriter(ObjectWriter& writer, std::uint64_t least_size = 0);
  ~ContentsWriter();
  void add(std::uint64_t offset, std::string_view data);
  std::uint64_t end() const { return start_ + pending_.size(); }
  void finish(Entry& entry);

 private:
  void skip_to(std::uint64_t offset);

  std::unique_ptr<ExtentLists> lists_;
  std::uint64_t least_size_;
  std::uint64_t start_ = 0;  // of what is pending
  std::string pending_;
};

// The parts of `whole`, which has `depth` levels of lists beneath it, at least one. They add up to its size.
std::vector<Extent> read_extents(const ObjectSource& objects, const Extent& whole, unsigned depth);
// The chunks and holes of a file that is not kept in its entry, in order.
void each_extent(const ObjectSource& objects, const Entry& entry,
                 const std::function<void(const Extent&, std::uint64_t offset)>& visit);

// All but the holes, in order.
using DataVisitor = std::function<void(std::uint64_t offset, std::string_view data)>;
void read_contents(const ObjectSource& objects, const Entry& entry, const DataVisitor& visit);
// With zeros for holes.
Source contents_source(const ObjectSource& objects, const Entry& entry);

// Whether `file` has these contents. It reads no chunk from the store.
bool has_contents(const ObjectSource& objects, const Entry& entry, int file,
                  const std::function<void()>& between_chunks = {});

}  // namespace cubby::store
