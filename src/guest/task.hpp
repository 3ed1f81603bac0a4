// One task as pid 1 sees it: a shepherd, the streams to it, and the output that is not yet acknowledged.
// Nothing here blocks.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "guest/isolate.hpp"
#include "wire/guest_frames.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest {

using Clock = std::chrono::steady_clock;

class Task {
 public:
  // A task that cannot start is still a task: it has failed.
  // A `caller` takes the place of stderr. With an `isolate`, that runs the command.
  Task(const wire::Start& start, Fd caller, Isolate* isolate);

  void handle(const wire::Input& input);
  void handle(const wire::CloseInput& /*unused*/);
  void handle(const wire::Ack& ack);
  void handle(const wire::Signal& signal) const;
  void handle(const wire::Kill& /*unused*/);
  void handle(const wire::Resize& resize) const;
  void handle(const wire::CloseOutput& close);
  void handle(const wire::Release& /*unused*/);

  // An interactive shell ignores SIGTERM, but not the loss of its terminal.
  void hang_up() const;
  // Its pid, or 0 if this is no running file operation.
  pid_t file_operation() const { return is_command_ || !report_ ? 0 : shepherd_; }
  // Lets it remove what it had half written.
  void abort_file_operation();
  // A new daemon has connected: a command starts its messages again, and a file operation is abandoned.
  void resume(std::string& outbox);

  void add_waits(std::vector<pollfd>& waits) const;
  void on_ready(int fd);
  std::optional<Clock::time_point> deadline() const;
  void hold_time(bool is_held);
  void on_time(Clock::time_point now);

  // Appends what there is to tell the daemon, with one chunk of output at most.
  void tell(std::string& outbox, bool alone);
  bool may_write() const { return writes_ && report_ && !is_emptied_; }
  bool has_left_strays() const { return is_command_ && shepherd_ > 0 && !report_ && !is_emptied_; }
  bool has_shepherd() const { return static_cast<bool>(report_); }
  bool lingers() const { return is_command_ && exit_ && report_ && !is_emptied_; }
  bool has_exit_to_tell() const { return exit_ && !has_told_exit(); }
  bool has_told_exit() const { return told_exit_ || released_; }
  // Released, and nothing that it started is left.
  bool finished() const { return released_ && !report_ && !outputs_[0] && !outputs_[1]; }

 private:
  void launch(const wire::Start& start, Fd caller, Isolate* isolate);
  void write_input();
  void stop_input();
  // False when there was nothing to read.
  bool read_output(std::size_t index);
  void read_report();
  void kill();
  void conclude(wire::Exit exit);

  wire::TaskId id_;
  std::string note_;
  bool is_command_;
  bool writes_;
  bool has_terminal_;
  Clock::time_point began_ = Clock::now();
  std::optional<Clock::time_point> timeout_;
  std::optional<Clock::duration> time_left_;  // in its place, while time is held

  pid_t shepherd_ = 0;
  pid_t command_ = 0;
  Fd report_;  // open while the shepherd lives
  wire::FrameReader reports_{wire::kMaxMessageFromGuest};
  std::optional<wire::Exit> reported_;
  std::optional<Clock::time_point> next_kill_;  // set while the tree is being killed
  bool timed_out_ = false;
  bool is_emptied_ = false;  // the shepherd has no descendant left

  Fd input_;
  std::string pending_input_;
  bool has_had_input_ = false;
  bool input_ended_ = false;
  bool in_mid_line_ = false;
  wire::InputAck input_ack_;

  std::array<Fd, 2> outputs_;
  wire::OutputBuffer output_;
  std::uint64_t sent_ = 0;

  bool started_ = false;
  std::optional<wire::Exit> exit_;
  bool told_started_ = false;
  bool told_exit_ = false;
  bool owes_killed_ = false;
  bool released_ = false;
};

}  // namespace cubby::guest
