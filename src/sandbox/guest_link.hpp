// The daemon's end of the channel to one guest. The guest is hostile: whatever it sends, the link holds a
// bounded amount of memory, and a breach of the protocol ends the link and with it the machine.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "async/condition.hpp"
#include "async/stream.hpp"
#include "wire/guest_frames.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::sandbox {

class GuestTask;

class GuestLink : public std::enable_shared_from_this<GuestLink> {
 public:
  // How a guest that an earlier daemon started is taken over.
  struct Takeover {
    std::function<void(const std::shared_ptr<GuestTask>&, const std::string& note)> on_task;
    std::function<void()> on_complete;
  };

  explicit GuestLink(
      Fd channel, std::function<void()> on_knock = [] {})
      : stream_(std::make_unique<Stream>(std::move(channel))), on_knock_(std::move(on_knock)) {}

  // Call before anything else is sent.
  void take_over(Takeover takeover);
  // Serves the channel until it ends. The tasks that are left are then lost, unless it is parked.
  Task<> run();
  // Stops serving. The guest is not told.
  void close();
  bool is_open() const { return open_; }

  // Has the guest read all that was sent, and holds back whatever follows until unsettle. Nothing if it does
  // not answer.
  Task<std::optional<wire::Settled>> settle();
  void unsettle();
  // The settled guest has been saved, and its machine is about to end. Tasks wait, with no sign of that, for
  // reopen to bring the restored guest's channel, or else for give_up. `on_input` tells of input for one.
  void park(std::function<void()> on_input) { on_input_ = std::move(on_input); }
  bool is_parked() const { return on_input_ != nullptr; }
  void reopen(Fd channel);
  void give_up();

  // By the guest's word.
  bool has_processes() const { return !tasks_.empty() || has_leftovers(); }
  bool has_leftovers() const { return !census_.is_empty(); }
  std::uint64_t out_of_memory_kills() const { return census_.out_of_memory_kills; }
  std::size_t task_count() const { return tasks_.size(); }

  std::shared_ptr<GuestTask> start(const wire::Start& start);
  // Returns when every process of the task has ended.
  Task<> kill(wire::TaskId task);
  void forget(wire::TaskId task) { tasks_.erase(task); }

  template <wire::Message T>
  void send(const T& message) {
    wire::append_message(is_holding_ ? held_ : outbox_, message);
    if (std::is_same_v<T, wire::Input> && on_input_) on_input_();
    flush();
  }

 private:
  void flush();
  Task<> drain();
  Task<> receive_all();
  void dispatch(const wire::RawMessage& message);
  template <wire::Message T>
  void deliver(const wire::RawMessage& message);
  void resume(const wire::Resume& resume);

  std::unique_ptr<Stream> stream_;
  std::function<void()> on_knock_;
  bool open_ = true;
  wire::FrameReader inbox_{wire::kMaxMessageFromGuest};
  std::string outbox_;
  bool draining_ = false;
  TaskGroup drainers_;
  bool is_holding_ = false;
  std::string held_;
  std::size_t unanswered_ = 0;  // of Settle
  wire::Settled settled_;
  wire::Census census_;
  std::function<void()> on_input_;

  std::optional<Takeover> takeover_;
  std::map<wire::TaskId, std::shared_ptr<GuestTask>> tasks_;  // until their Exit
  std::set<wire::TaskId> killing_;
  Condition answered_;
};

}  // namespace cubby::sandbox
