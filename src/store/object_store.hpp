// Objects by hash, in packs. Any thread may call it, and every call blocks.
//
// An object can be found by others only once it is on the disk, so whatever refers to it may rely on it.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_set>

#include "base/fd.hpp"
#include "store/object_index.hpp"

namespace cubby::store {

class ObjectSource {
 public:
  virtual ~ObjectSource() = default;
  // Throws Errc::damaged if it is missing, or is not what its hash says.
  virtual std::string get(const Hash& hash) const = 0;
};

// While a copy of it lives, no collection takes a tree or anything in it.
class Pin {
 public:
  Pin() = default;
  Hash hash() const { return hash_ ? *hash_ : Hash(); }

 private:
  friend class ObjectStore;
  std::shared_ptr<const Hash> hash_;
};

class ObjectStore final : public ObjectSource {
 public:
  // Indexes whatever the last daemon wrote and did not index.
  explicit ObjectStore(const std::string& directory);

  std::string get(const Hash& hash) const override;
  // The object's record, as a pack or an export has it. It has been checked.
  std::string record(const Hash& hash) const;
  bool contains(const Hash& hash) const;
  // Makes a damaged object unknown, so that the next writer who has its contents stores them again.
  void forget(const Hash& hash);

  // Does not block.
  Pin pin(const Hash& tree);
  std::vector<Hash> pinned() const;

  // A new file with no name, on the store's file system.
  Fd scratch_file() const;

 private:
  friend class ObjectWriter;
  friend class Collection;

  // One that a writer appends to. All of it is synced and indexed between two writers.
  struct OpenPack {
    PackId id = 0;
    Fd file;
    std::uint64_t size = 0;
  };

  static std::string pack_name(PackId pack);
  void recover();
  std::pair<std::string, std::string> read(const Hash& hash) const;
  OpenPack take_pack();
  // Whether a writer can refer to the object instead of storing it.
  bool reuse(const Hash& hash);

  Fd packs_;
  mutable std::mutex mutex_;
  mutable ObjectIndex index_;
  mutable std::map<PackId, std::shared_ptr<Fd>> readers_;
  std::vector<OpenPack> idle_packs_;
  std::set<PackId> open_packs_;  // idle, or with a writer

  std::uint64_t writers_begun_ = 0;
  std::set<std::uint64_t> writers_;
  std::condition_variable writer_ended_;
  // During a collection: what writers have come to rely on since it began.
  std::optional<std::unordered_set<Hash>> reused_;

  mutable std::mutex pins_mutex_;
  std::multiset<Hash> pins_;
};

// Adds objects, to a pack that no other writer is using. What is not committed is dropped. Pin the result
// before the writer goes.
class ObjectWriter final : public ObjectSource {
 public:
  explicit ObjectWriter(ObjectStore& store);
  ObjectWriter(const ObjectWriter&) = delete;
  ObjectWriter& operator=(const ObjectWriter&) = delete;
  ~ObjectWriter() override;

  Hash put(std::string_view plain);
  // For a record that has been checked.
  void put_record(const Hash& hash, std::string_view record);
  // As put_record, even if the store has the object.
  void move_record(const Hash& hash, std::string_view record);
  // Whether it or the store has the object, which may then be referred to.
  bool has(const Hash& hash);
  // Also finds what is not committed yet.
  std::string get(const Hash& hash) const override;
  // Returns when all that was put is on the disk.
  void commit();

  // Bytes that the store has gained.
  std::uint64_t stored() const { return stored_; }

 private:
  void note_record(const Hash& hash, std::size_t start);
  void flush();

  ObjectStore& store_;
  std::uint64_t number_;
  std::optional<ObjectStore::OpenPack> pack_;
  std::uint64_t written_ = 0;  // past the pack's size
  std::string buffer_;         // past that
  std::unordered_map<Hash, Location> pending_;
  std::uint64_t stored_ = 0;
};

}  // namespace cubby::store
