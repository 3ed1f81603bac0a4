// The daemon's view of one task in a guest.
//
// Output is acknowledged, and so forgotten on both sides, only when every cursor has passed it. A cursor that
// does not move therefore stalls this task's output, and nothing else.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "async/condition.hpp"
#include "replay/tape.hpp"
#include "sandbox/guest_link.hpp"

namespace cubby::sandbox {

class GuestTask {
 public:
  class Cursor {
   public:
    Cursor(std::shared_ptr<GuestTask> task, std::uint64_t offset);
    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;
    ~Cursor();

    // Output from `offset`, which may not be before buffered_from(); everything earlier is done with. Empty
    // once the task has ended and there is no more, or when cancelled.
    Task<std::vector<wire::Chunk>> read(std::uint64_t offset);
    void cancel();

   private:
    friend GuestTask;
    std::shared_ptr<GuestTask> task_;
    std::uint64_t offset_;
    bool cancelled_ = false;
  };

  GuestTask(std::shared_ptr<GuestLink> link, wire::TaskId id, std::uint64_t output_offset,
            std::uint64_t input_pending)
      : link_(std::move(link)), id_(id), output_(output_offset), input_pending_(input_pending) {}

  wire::TaskId id() const { return id_; }
  bool has_started() const { return started_; }
  // As the sandbox sees it; 0 if it has none.
  std::uint32_t pid() const { return pid_; }
  bool has_ended() const { return exit_ || lost_; }
  // Nothing if the machine went away first.
  const std::optional<wire::Exit>& exit() const { return exit_; }
  // By anyone but the log.
  bool is_watched() const { return cursors_.size() > 1; }
  std::uint64_t buffered_from() const { return output_.start(); }
  std::uint64_t output_size() const { return output_.end(); }

  // Throws the guest's refusal.
  Task<> started();
  Task<> ended();
  Task<bool> ended_by(Clock::time_point deadline);
  // Throws unless the task has ended without failing.
  void check_exit() const;

  // Waits for credit. False when the task takes no more, or once `*give_up` is set and wake() is called.
  Task<bool> write_input(std::string data, const bool* give_up = nullptr);
  void close_input();
  bool takes_input() const { return !has_ended() && !input_closed_ && !input_ended_; }
  bool has_had_input() const { return has_had_input_; }
  void wake() { input_changed_.notify(); }

  // After a Release that comes before the Exit, which then never does.
  void abandon() {
    link_->forget(id_);
    if (!exit_) on_lost();
  }
  // Sends a message about this task.
  template <wire::Message T>
  void send(T message) {
    if (take_ && std::is_same_v<T, wire::Signal>) take_->disturb("it was sent a signal");
    if (take_ && std::is_same_v<T, wire::CloseOutput>) take_->disturb("its output was closed");
    message.task = id_;
    link_->send(message);
  }

  // Its input and output go there too. Returns where they went so far.
  std::shared_ptr<replay::StepTake> record_to(std::shared_ptr<replay::StepTake> take) {
    return std::exchange(take_, std::move(take));
  }

  // From the link.
  void on(const wire::Resume& resume);
  void on(const wire::Started& started);
  void on(const wire::Output& output);
  void on(const wire::InputAck& ack);
  void on(const wire::Exit& exit);
  void on_lost();

 private:
  void acknowledge();
  void notify_end();

  std::shared_ptr<GuestLink> link_;
  wire::TaskId id_;
  bool started_ = false;
  std::uint32_t pid_ = 0;
  bool lost_ = false;
  std::optional<wire::Exit> exit_;
  Condition state_changed_;
  std::shared_ptr<replay::StepTake> take_;

  wire::OutputBuffer output_;
  std::vector<Cursor*> cursors_;
  Condition output_changed_;

  std::uint64_t input_pending_;
  bool has_had_input_ = false;
  bool input_closed_ = false;  // by the task
  bool input_ended_ = false;
  Condition input_changed_;
};

}  // namespace cubby::sandbox
