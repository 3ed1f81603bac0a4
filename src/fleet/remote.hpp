// Keeps a bucket in step with this node's sandboxes, environments, volumes and spaces, and moves them in and
// out.
//
// Each has a head, which names one holder. A node writes a head only over the version that it wrote last, so
// once another has taken it over, at a higher epoch, nothing of the old holder's lands. Local work never
// waits for the bucket. A volume or a space is on the node of all that use it, and its turn is taken before
// theirs.
#pragma once

#include "bucket/upload.hpp"
#include "fleet/holding.hpp"
#include "fleet/setup.hpp"

namespace cubby::fleet {

// Another node was quicker.
class Taken : public Error {
 public:
  explicit Taken(const std::string& message) : Error(Errc::conflict, message) {}
};

class Remote {
 public:
  using Use = engine::Roaming::Use;
  // Returns if this node may take that from its holder, and otherwise throws.
  using Permit = std::function<Task<>(Name, bucket::Version)>;
  // What has changed of the things that all nodes have.
  using OnCommons = std::function<void()>;

  struct Push {
    bool confirms = false;  // that it is still ours, even if there is nothing to send
    bool repairs = false;   // it all goes up anew
  };

  struct Backlog {
    std::uint64_t behind = 0;
    std::uint64_t away = 0;
    Millis lag{};  // the longest
    std::string problem;
  };

  // In a fleet, what leaves the disk is let go. Otherwise it stays this node's.
  Remote(engine::Engine& engine, std::string home, Setup setup, std::string node, bool is_in_fleet);
  ~Remote();
  Task<> start(OnCommons on_commons);
  // If it `flushes`, it first sends what it can.
  Task<> shut_down(bool flushes);

  const Setup& setup() const { return setup_; }
  const std::string& node() const { return node_; }
  bucket::Bucket& bucket() { return bucket_; }
  // For calls that are soon over, and for those that carry files.
  Workers& queries(bucket::Effort effort = bucket::Effort::full) {
    return effort == bucket::Effort::quick ? quick_queries_ : queries_;
  }
  Workers& transfers() { return transfers_; }
  const std::map<Name, HoldingPtr>& holdings() const { return holdings_; }
  // Null if there is none.
  HoldingPtr find(const Name& name) const;
  // Of something that is here or away.
  std::optional<Name> name_with_id(const std::string& id) const;
  // The thing that is here under that name or id, or that has that service; or else as given.
  Name resolve(const Name& given) const;
  bool is_here(const Name& name) const;
  Backlog backlog();
  // Those that have gone from here, though the bucket still has them.
  std::vector<Name> removed(const std::string& owner) const;
  // One that `only_looks` does not keep it from being idle.
  Use use(const Name& name, bool only_looks = false);
  // The time of its oldest write that the bucket lacks, with those of what it needs.
  std::optional<WallTime> behind_since(const Name& name);
  // Takes in what the catalog has said of changes so far.
  void absorb();
  void sweep();
  // Returns when all that is due has gone up, or the bucket fails.
  Task<> flush();
  void touch(const Name& name) { mark(hold(name), wall_now()); }
  // Its volumes may have changed since the last sweep.
  void touch_volumes(const engine::Sandbox& sandbox);
  // What its owner should know of one that was taken from here. Empty if there is nothing.
  std::string fate_of(const Name& name) const { return fates_.contains(name) ? fates_.at(name) : ""; }

  Task<bucket::Version> read(Name name, bucket::Effort effort = bucket::Effort::full);
  // Takes the name, over the `stale` head if there is one, or gives the head that has it. If the bucket is
  // slow to answer, that is found out later.
  Task<std::optional<bucket::Version>> reserve(Name name, bucket::Version stale);
  // Returns when the bucket has what the catalog has of it, and of all that it needs.
  Task<> push(Name name, Push options);
  // Brings it here, with all that it needs. Returns warnings.
  Task<std::vector<std::string>> take(Name name, bucket::Version version, Permit permit,
                                      bool is_pulled = false);
  // Hibernates it, uploads it and deletes it here. Whatever needs it goes first.
  Task<> leave(Name name, bool only_if_idle);
  // From the bucket, of one that is not here.
  Task<> remove(Name name, bucket::Version version);

  // Finds out, quickly or not at all, whether it is still ours.
  Task<> confirm(HoldingPtr holding);
  void doubt_all();
  Task<> read_notices();

 private:
  struct Inbox;
  struct Load {
    Summary summary;
    Contents contents;
    store::Pin parcel;
    std::vector<std::pair<store::Hash, store::Hash>> trees;
    std::vector<store::Pin> pins;
    WallTime time;
    std::uint64_t expiry_ms = 0;
    // Processor time. Waiting for a checkpoint, a thread or a core must not put off the next upload.
    Clock::duration cost{};
  };
  struct Arrival;

  HoldingPtr hold(const Name& name);
  void mark(const HoldingPtr& holding, WallTime time);
  void schedule(const HoldingPtr& holding);
  void notice(const Name& name, const std::string& states);
  void consider(const HoldingPtr& holding);
  void note_writes(const Name& name, engine::Sandbox& sandbox);
  void store(const Holding& holding);
  void forget(const HoldingPtr& holding);
  Task<> keep_sweeping();
  Task<> keep_uploading();
  Task<> evict(HoldingPtr holding);

  // These need the holding's turn.
  Task<std::optional<Load>> load(HoldingPtr holding);
  Task<> upload(HoldingPtr holding, Push options);
  Task<> send(HoldingPtr holding, Push options);
  bucket::Shipped write(const Holding& holding, const Load& load, bool is_whole, bool repairs);
  Task<> settle(HoldingPtr holding, bucket::Version there);
  Task<bool> is_own_write(HoldingPtr holding, bucket::Version there);
  Task<> remove_head(HoldingPtr holding);
  Task<> let_go(HoldingPtr holding);
  Task<> lose(HoldingPtr holding, bucket::Version there);
  Task<std::string> rescue(HoldingPtr holding, Load load);
  Task<> drop(Name name);
  Task<> send_users_away(Name name, bool only_if_idle);

  Task<> upload_in_turn(HoldingPtr holding, Push options);
  Task<Arrival> download(Name name, bucket::Version version, std::optional<bucket::Version> user);
  Task<std::vector<std::string>> take(Name name, bucket::Version version, Permit permit, bool is_pulled,
                                      std::optional<bucket::Version> user);
  Task<> bring_needs(Arrival& arrival, bucket::Version version, Permit permit, bool is_pulled);
  Task<> install(Load load, std::function<void(store::Catalog&)> also);

  engine::Engine& engine_;
  std::string home_;
  Setup setup_;
  std::string node_;
  bool is_in_fleet_;
  bucket::Bucket bucket_;
  Workers queries_{8};
  Workers quick_queries_{8};  // local work waits for these, and so they wait for nothing else
  Workers transfers_{16, Workers::Urgency::background};

  std::shared_ptr<Inbox> inbox_;
  OnCommons on_commons_;
  std::map<Name, HoldingPtr> holdings_;
  std::map<std::string, Name> by_id_;
  std::map<std::string, std::uint64_t> admissions_;  // of each sandbox that has volumes, as last seen
  std::map<Name, std::string> fates_;
  std::multimap<Clock::time_point, HoldingPtr> queue_;
  std::size_t uploading_ = 0;
  std::uint64_t sweeps_ = 0;
  WallTime swept_ = wall_now();
  std::uint64_t garbage_ = 0;
  bool is_evicting_ = false;
  bool is_flushing_ = false;
  bool stopping_ = false;
  Condition changed_;
  TaskGroup tasks_;
};

}  // namespace cubby::fleet
