// Pid 1's loop: messages from the daemon on one side, tasks on the other. It sleeps in poll() with no timer
// when nothing is due, and keeps its tasks running while no daemon reads the channel.
#pragma once

#include <map>
#include <string>

#include "base/fd.hpp"
#include "guest/door.hpp"
#include "guest/isolate.hpp"
#include "guest/relay.hpp"
#include "guest/task.hpp"

namespace cubby::guest {

class Guest {
 public:
  enum class Kernel : std::uint8_t { host, gvisor, microvm };
  struct Means {
    Fd channel;
    Fd door;
    Fd renames;  // if any, as in wire::kGuestRenamesFd
    Fd isolate;  // if any, as in wire::kGuestIsolateFd
    Kernel kernel = Kernel::host;
  };

  explicit Guest(Means means);
  // Returns when the channel is closed, or after Terminate. The sandbox ends with it.
  void run();

 private:
  bool wait_and_serve();
  bool receive();
  void dispatch(const wire::RawMessage& message);
  template <typename Message>
  void forward(const wire::RawMessage& message);
  void terminate();
  void kill_all();
  void greet(const wire::Hello& hello);
  void hold_time(bool is_held, bool is_dumpable = false);
  void settle();
  void take_census();
  std::uint64_t count_out_of_memory_kills() const;
  void send();
  int poll_timeout() const;

  Fd channel_;
  Fd renames_;
  Door door_;
  Fd sudo_;
  Fd memory_events_;  // of a microVM's cgroup
  std::optional<Isolate> isolate_;
  Relay relay_;
  wire::FrameReader inbox_{wire::kMaxMessageToGuest};
  std::string outbox_;
  std::map<wire::TaskId, Task> tasks_;
  bool terminating_ = false;
  bool has_strays_ = false;                 // processes that have no shepherd
  wire::Census census_;                     // as the daemon knows it
  std::optional<std::int64_t> first_task_;  // by file_clock()
};

}  // namespace cubby::guest
