// A recording while it is made. Entries wait here until a checkpoint takes them, so each checkpoint has
// exactly the recording that led to it, and going back to one rewinds the tape.
#pragma once

#include <array>
#include <chrono>
#include <set>

#include "replay/spool.hpp"
#include "replay/transcript.hpp"

namespace cubby::replay {

class Tape;

// An entry that is under way. It holds no more than the tape has room for.
class Take {
 public:
  Take(std::shared_ptr<Tape> tape, Entry::Kind kind);
  Take(const Take&) = delete;
  Take& operator=(const Take&) = delete;

 protected:
  ~Take() = default;
  // False if it did not fit.
  bool append(std::size_t part, std::string_view data);
  // Only the first call counts.
  void seal();

  std::shared_ptr<Tape> tape_;
  std::uint64_t generation_;
  Entry entry_;
  std::array<Spool, kParts> parts_;
  bool is_sealed_ = false;
};

class StepTake final : public Take {
 public:
  // `surroundings` are whatever else must be as it was, in the caller's own form.
  StepTake(const std::shared_ptr<Tape>& tape, Step step, std::string_view surroundings);

  void add_input(std::string_view data);
  void end_input() { had_end_of_input_ = true; }
  void add_output(wire::StreamId stream, std::string_view data) { transcript_.add(stream, data); }
  void disturb(std::string how);
  void end(const store::JobRecord& job, const std::optional<wire::Exit>& exit, bool has_begun);

 private:
  Transcript transcript_;
  std::string disturbance_;
  bool had_end_of_input_ = false;
};

// If it goes before its response has ended, it is recorded as broken.
class ExchangeTake final : public Take {
 public:
  ExchangeTake(const std::shared_ptr<Tape>& tape, std::string origin, bool is_secure);
  ~ExchangeTake();

  // The values of headers that hold credentials are left out.
  void set_request(http::Head request);
  void add_to_request(std::string_view data);
  void set_response(const http::Head& response);
  void add_to_response(std::string_view data);
  void end(Exchange::Ending ending);
  void end_unreachable(const Error& error);

 private:
  std::uint64_t elapsed_us() const;

  Digester sent_;
  bool is_too_large_ = false;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

class Tape {
  struct Pending;

 public:
  // Where a checkpoint is to end. While it lives, the `end` or `edit` just before it waits for that
  // checkpoint's files.
  struct Mark {
    std::uint64_t generation = 0;
    std::uint64_t entries = 0;
    std::shared_ptr<const void> claim;
  };

  // The entries up to a mark, on their way into the store.
  class Batch {
   public:
    // Whether they are worth a checkpoint of their own.
    bool is_news() const;
    // Blocks.
    void store(store::ObjectStore& objects, const store::Hash& files);
    store::Hash recording() const { return tree_.hash(); }
    const Position& position() const { return position_; }

   private:
    friend Tape;
    std::vector<std::shared_ptr<const Pending>> entries_;
    Mark mark_;
    store::Pin tree_;
    Position position_;
  };

  // With no room it keeps nothing but its position.
  Tape(store::ObjectStore& objects, std::uint64_t room) : objects_(objects), room_(room) {}

  // Drops all that waits or is under way.
  void rewind(const store::Checkpoint& to);
  const Position& position() const { return position_; }
  bool has_news() const;

  void add(Entry::Kind kind, std::vector<std::string> names = {});
  // Returns how often it has been launched before.
  std::uint64_t add_launch(const std::string& service);

  Mark mark();
  Batch batch(Mark mark) const;
  // Its checkpoint is durable.
  void commit(const Batch& batch);

 private:
  friend Take;
  friend StepTake;
  friend ExchangeTake;

  struct Pending {
    Entry entry;
    std::array<Spool, kParts> parts;
    Position after;
    std::size_t size = 0;
    std::weak_ptr<const void> claim;
    bool was_marked = false;
  };

  Entry new_entry(Entry::Kind kind) const;
  bool append(Spool& spool, std::string_view data, bool is_bulk);
  void push(Entry entry, std::array<Spool, kParts> parts = {});

  store::ObjectStore& objects_;
  std::uint64_t room_;
  std::uint64_t generation_ = 0;
  store::Pin stored_;
  Position stored_position_;
  Position position_;
  std::vector<std::shared_ptr<Pending>> pending_;
  std::size_t pending_size_ = 0;
  std::weak_ptr<SpoolFile> file_;
  std::set<ExchangeTake*> exchanges_;
};

}  // namespace cubby::replay
