// The command that is running: its streams, its user and directory, and the files and transfers that it has
// begun. All of that ends with it, and only the globals last.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <thread>
#include <vector>

#include "base/fd.hpp"
#include "isolate/fetcher.hpp"
#include "wire/isolate_protocol.hpp"

namespace cubby::isolate {

class Command {
 public:
  // `fds` are those of wire::IsolateFd. `interrupt` is called on another thread, if the command is to stop.
  Command(std::vector<Fd> fds, std::function<void()> interrupt);
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  ~Command();

  // Throws if there is none, as there is not while the isolate starts.
  static Command& current();
  static Command* find();

  const wire::IsolateOrder& order() const { return order_; }
  void tell(wire::IsolateVerdict verdict) const;
  void tell_end() const;
  // The first of these decides its exit code.
  void end(int exit_code);
  bool has_ended() const { return exit_code_ || is_stopped_; }

  // By the numbers that JavaScript has. Its streams are 0, 1 and 2.
  int file(std::int64_t number) const;
  std::int64_t add_file(Fd file);
  void close_file(std::int64_t number);
  Fetcher& fetcher();

  // These throw if the command is stopped meanwhile.
  void await(int fd, short events);

  // Until a transfer has news, or the time is up, or there is input if that is wanted. -1 is for ever.
  void idle(int milliseconds, bool wants_input);

 private:
  void wait_for(int fd, short events, int milliseconds);
  void stop();

  std::vector<Fd> fds_;
  wire::IsolateOrder order_;
  std::function<void()> interrupt_;
  std::uint64_t cpu_us_before_;
  std::map<std::int64_t, Fd> files_;
  std::optional<Fetcher> fetcher_;
  std::optional<int> exit_code_;
  std::atomic<bool> is_stopped_ = false;
  Pipe done_ = make_pipe();
  std::thread watchdog_;
};

}  // namespace cubby::isolate
