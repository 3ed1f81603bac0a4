// One run of CRIU, over its RPC. It waits for an answer at each stage, and undoes its work if the daemon
// dies.
#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"

namespace cubby::isolation {

// Every call blocks.
class Criu {
 public:
  // These are the numbers of rpc.proto.
  enum class Work : std::uint8_t { dump = 1, restore = 2 };
  enum class Option : std::uint8_t {
    images_dir_fd = 1,
    pid = 2,
    leave_running = 3,
    tcp_established = 5,
    file_locks = 8,
    log_level = 9,
    notify_scripts = 12,
    root = 13,
    work_dir_fd = 17,
    force_irmap = 21,
    rst_sibling = 26,
    inherit_fd = 27,
    manage_cgroups_mode = 34,
    ghost_limit = 35,
    irmap_scan_paths = 36,
    external = 37,
    empty_ns = 38,
    tcp_skip_in_flight = 46,
    network_lock = 64,
    log_to_stderr = 71,
  };
  class Options {
   public:
    Options& set(Option option, std::uint64_t number = 1);
    Options& add(Option option, std::string_view text);
    Options& inherit(std::string_view key, int fd);
    const std::string& bytes() const { return bytes_; }

   private:
    std::string bytes_;
  };

  // Why it cannot be run, and the way out; empty if it can.
  static std::string obstacle();
  static std::string version();

  // It is run by way of `prelude`, if any, with `fds` from kFirstFd on.
  static constexpr int kFirstFd = 4;
  explicit Criu(std::vector<std::string> prelude = {}, const std::vector<int>& fds = {});
  Criu(const Criu&) = delete;
  Criu& operator=(const Criu&) = delete;
  // Makes it give up, unless it has finished.
  ~Criu();

  pid_t pid() const;
  void begin(Work work, Options options);
  // Lets it go on until it tells of that stage, and returns the pid that came with that, if any.
  pid_t run_until(std::string_view stage);
  void finish() { run_until(""); }

 private:
  [[noreturn]] void explain_failure() const;

  Fd socket_;
  Fd log_;
  Process process_;
  bool is_waiting_ = false;
};

}  // namespace cubby::isolation
