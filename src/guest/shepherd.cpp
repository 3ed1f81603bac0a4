#include "guest/shepherd.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "guest/command.hpp"
#include "guest/determinism/file_times.hpp"
#include "guest/determinism/tracer.hpp"
#include "guest/file_operations.hpp"
#include "wire/guest_frames.hpp"

namespace cubby::guest {
namespace {

wire::Exit exit_of(int status) {
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  const auto micros = [](timeval time) {
    return static_cast<std::uint64_t>(time.tv_sec * 1'000'000 + time.tv_usec);
  };
  return {.ending = WIFEXITED(status) ? wire::Ending::exited : wire::Ending::signaled,
          .code = static_cast<std::uint8_t>(WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status)),
          .cpu_us = micros(usage.ru_utime) + micros(usage.ru_stime),
          .peak_memory = static_cast<std::uint64_t>(usage.ru_maxrss) * 1024};
}

int wait_for(pid_t command) {
  int status = 0;
  while (check(retry([&] { return ::waitpid(-1, &status, __WALL); }), "wait for the command") != command) {
  }
  return status;
}

// Whether any is left.
bool reap_children(int options) {
  pid_t ended = 1;
  while (ended > 0) ended = retry([&] { return ::waitpid(-1, nullptr, __WALL | options); });
  return ended == 0;
}

// Once CRIU has restored a process that is not dumpable, its files in /proc belong to the host's root.
Fd open_oom_score() {
  constexpr const char* kPath = "/proc/self/oom_score_adj";
  if (Fd score(::open(kPath, O_WRONLY | O_CLOEXEC)); score) return score;
  ::prctl(PR_SET_DUMPABLE, 1);
  Fd score = open_at(AT_FDCWD, kPath, O_WRONLY);
  check(::prctl(PR_SET_DUMPABLE, 0), "protect a shepherd");
  return score;
}

wire::Exit or_failure(const auto& step) {
  try {
    return step();
  } catch (const std::exception& error) {
    return wire::Exit::failure(code_of(error), error.what());
  }
}

class Shepherd {
 public:
  Shepherd(const wire::Start& start, int report, const Isolate* isolate)
      : start_(start), report_(report), isolate_(isolate) {}

  void run(std::array<int, 3> stdio) {
    wire::Exit exit = or_failure([&] { return run_task(stdio); });
    exit.alone = !(tracer_ && tracer_->has_processes()) && !reap_children(WNOHANG);
    tell(exit);
    if (exit.alone) return;
    if (tracer_) tracer_->drain();
    if (!reap_children(0)) tell(Emptied{});
  }

 private:
  void tell(const auto& message) const {
    std::string frames;
    wire::append_message(frames, message);
    write_all(report_, frames, "a report");
  }

  wire::Exit run_task(std::array<int, 3> stdio) {
    for (int target = 0; const int fd : stdio) check(::dup2(fd, target++), "connect the task's streams");
    const bool is_command = start_.operation == wire::Operation::command;
    const bool is_traced = is_command && start_.determinism.is_on;
    std::vector kept{report_};
    if (is_traced) kept.push_back(wire::kGuestPidsFd);
    if (isolate_ != nullptr) kept.insert(kept.end(), {isolate_->orders(), isolate_->process().pidfd()});
    close_other_fds(kept);
    oom_score_ = open_oom_score();
    write_all(oom_score_.get(), "1000", "the out-of-memory score");

    const Account account = find_account(start_.user);
    if (account.uid != 0) {
      // So that /dev/stdout and the terminal can be opened again by name. /dev/null is refused, and needs
      // nothing.
      for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
        std::ignore = ::fchown(fd, account.uid, static_cast<gid_t>(-1));
      }
    }
    if (!is_command) return operate_on_files(account);
    check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
    if (isolate_ != nullptr) return run_in_isolate(account);
    return is_traced ? run_traced(account) : run_command(account);
  }

  wire::Exit operate_on_files(const Account& account) {
    take_on(start_, account);
    tell(Spawned{});
    run_file_operation(start_.operation, start_.argv);
    if (start_.determinism.is_on && wire::may_write(start_.operation))
      determinism::stamp_upload(start_.determinism, start_.argv.at(0));
    return {};
  }

  wire::Exit run_command(const Account& account) {
    take_on(start_, account);
    pid_t pid = 0;
    if (const int error = spawn_command(pid, start_, account)) {
      const wire::Exit exit = explain_failure(start_.argv.at(0), error);
      tell(Spawned{});
      return exit;
    }
    announce(pid);
    return exit_of(wait_for(pid));
  }

  wire::Exit run_in_isolate(const Account& account) {
    Evaluation evaluation(*isolate_, start_, account);
    announce(evaluation.stand_in());
    return evaluation.wait();
  }

  // A tracer stays root, so the command's process does the rest, and sends back how that failed.
  wire::Exit run_traced(const Account& account) {
    Pipe failure = make_pipe();
    tracer_ = determinism::make_tracer(start_.determinism);
    const pid_t pid = tracer_->start([&] {
      const wire::Exit exit = or_failure([&] {
        take_on(start_, account);
        return explain_failure(start_.argv.at(0), become_command(start_, account));
      });
      write_all(failure.write.get(), wire::encode(exit), "a report");
    });
    failure.write.reset();
    if (const std::string bytes = read_all(failure.read.get(), 4_KiB, "a report"); !bytes.empty()) {
      auto exit = wire::decode<wire::Exit>(bytes);
      if (exit.ending != wire::Ending::failed) tell(Spawned{});
      return exit;
    }
    announce(pid);
    wire::Exit exit = exit_of(tracer_->wait());
    tracer_->conclude(exit);
    return exit;
  }

  void announce(pid_t pid) {
    tell(Spawned{.pid = static_cast<std::uint32_t>(pid)});
    // The command has inherited the score that makes it the first to go when memory runs out.
    std::ignore = ::write(oom_score_.get(), "0", 1);
    oom_score_.reset();
    ::close_range(STDIN_FILENO, STDERR_FILENO, 0);
  }

  const wire::Start& start_;
  int report_;
  const Isolate* isolate_;
  Fd oom_score_;
  std::unique_ptr<determinism::Tracer> tracer_;
};

}  // namespace

void run_shepherd(const wire::Start& start, std::array<int, 3> stdio, int report, const Isolate* isolate) {
  // A command's `kill -TERM -1` must not cost it its result.
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  std::ignore = std::signal(SIGPIPE, SIG_DFL);
  try {
    Shepherd(start, report, isolate).run(stdio);
  } catch (const std::exception&) {
    ::_exit(1);  // the guest is gone
  }
  ::_exit(0);
}

}  // namespace cubby::guest
