#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"
#include "store/object_store.hpp"
#include "store/pack.hpp"

namespace cubby::store {
namespace {

constexpr std::uint64_t kSealAt = 64_MiB;
// Indexing holds the store's lock, so this bounds how long another writer waits for it.
constexpr std::size_t kMaxPending = 16384;
constexpr std::size_t kBufferSize = 1_MiB;

}  // namespace

ObjectWriter::ObjectWriter(ObjectStore& store) : store_(store) {
  const std::scoped_lock lock(store_.mutex_);
  number_ = store_.writers_begun_++;
  store_.writers_.insert(number_);
}

ObjectWriter::~ObjectWriter() {
  // After a failed write or sync, nothing is known about the file's end, so it is never appended to again.
  const bool is_sound = pending_.empty();
  if (pack_ && !is_sound) std::ignore = ::ftruncate(pack_->file.get(), static_cast<off_t>(pack_->size));
  const std::scoped_lock lock(store_.mutex_);
  if (pack_ && is_sound) {
    store_.idle_packs_.push_back(std::move(*pack_));
  } else if (pack_) {
    store_.open_packs_.erase(pack_->id);
  }
  store_.writers_.erase(number_);
  store_.writer_ended_.notify_all();
}

bool ObjectWriter::has(const Hash& hash) {
  return pending_.contains(hash) || store_.reuse(hash);
}

Hash ObjectWriter::put(std::string_view plain) {
  const Hash hash = Hash::of(plain);
  if (has(hash)) return hash;
  const std::size_t start = buffer_.size();
  append_record(buffer_, hash, plain);
  note_record(hash, start);
  return hash;
}

void ObjectWriter::put_record(const Hash& hash, std::string_view record) {
  if (!has(hash)) move_record(hash, record);
}

void ObjectWriter::move_record(const Hash& hash, std::string_view record) {
  const std::size_t start = buffer_.size();
  buffer_.append(record);
  note_record(hash, start);
}

void ObjectWriter::note_record(const Hash& hash, std::size_t start) {
  const auto& pack = pack_ ? *pack_ : pack_.emplace(store_.take_pack());
  const std::uint64_t base = pack.size + written_;
  pending_[hash] = {.pack = pack.id, .offset = base + start, .size = buffer_.size() - start};
  stored_ += buffer_.size() - start;
  if (base + buffer_.size() >= kSealAt || pending_.size() >= kMaxPending) return commit();
  if (buffer_.size() < kBufferSize) return;
  flush();
  // The disk works while we hash, which leaves the sync little to wait for.
  ::sync_file_range(pack.file.get(), static_cast<off_t>(base), 0, SYNC_FILE_RANGE_WRITE);
}

void ObjectWriter::flush() {
  if (pack_) write_all(pack_->file.get(), buffer_, "to the store");
  written_ += buffer_.size();
  buffer_.clear();
}

std::string ObjectWriter::get(const Hash& hash) const {
  const auto found = pending_.find(hash);
  if (found == pending_.end() || !pack_) return store_.get(hash);
  const Location& place = found->second;
  const std::uint64_t base = pack_->size + written_;
  auto plain =
      open_record(place.offset >= base ? buffer_.substr(place.offset - base, place.size)
                                       : read_at(pack_->file.get(), place.offset, place.size, "a pack"));
  if (!plain) fail(Errc::damaged, "object {} was damaged as it was written", hash.hex());
  return std::move(*plain);
}

void ObjectWriter::commit() {
  if (pending_.empty() || !pack_) return;
  auto& pack = *pack_;
  flush();
  check(::fdatasync(pack.file.get()), "sync the store");
  const std::scoped_lock lock(store_.mutex_);
  store_.index_.add(pack.id, pack.size + written_, {pending_.begin(), pending_.end()});
  pack.size += std::exchange(written_, 0);
  pending_.clear();
  if (pack.size < kSealAt) return;
  store_.open_packs_.erase(pack.id);
  pack_.reset();
}

}  // namespace cubby::store
