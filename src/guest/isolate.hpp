// The guest's side of the isolate tier, where one long-lived process runs every command.
//
// A command still has a process of its own, a stand-in that does nothing. Signals, timeouts and terminals act
// on that as on any other, and when it dies, the isolate stops the command.
#pragma once

#include "base/process.hpp"
#include "guest/account.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest {

// Pid 1 has this. Nothing here waits for the isolate.
class Isolate {
 public:
  // It starts at once, so that a blank has it ready.
  explicit Isolate(Fd directory);

  // Starts another if it has ended.
  void revive();
  int orders() const { return orders_.get(); }
  const Process& process() const { return process_; }

 private:
  Fd directory_;
  Fd orders_;
  Process process_;
};

// A shepherd has this. The command gets the shepherd's streams.
class Evaluation {
 public:
  Evaluation(const Isolate& isolate, const wire::Start& start, const Account& account);

  pid_t stand_in() const { return stand_in_; }
  // Returns when none of the command's code can run any more.
  wire::Exit wait();

 private:
  std::string await_verdicts(const Process& stand_in);

  const Isolate& isolate_;
  pid_t stand_in_ = 0;
  Fd verdicts_;
};

}  // namespace cubby::guest
