#include "guest/determinism/tracer.hpp"

#include <sched.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <deque>

#include "guest/determinism/filter.hpp"
#include "guest/determinism/job.hpp"
#include "guest/determinism/pids.hpp"

namespace cubby::guest::determinism {
namespace {

constexpr long kOptions = PTRACE_O_EXITKILL | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD |
                          PTRACE_O_TRACEEXEC | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
constexpr int kCallStop = SIGTRAP | 0x80;

// Those for new threads and processes have no handler, as they are the tracer's own business.
std::vector<Rule> all_rules() {
  std::vector<Rule> rules{{SYS_clone}, {SYS_fork}, {SYS_vfork}};
  for (const auto part : {status_rules, open_rules, time_rules, wait_rules, random_rules, machine_rules}) {
    std::ranges::copy(part(), std::back_inserter(rules));
  }
  return rules;
}

pid_t event_message(pid_t thread) {
  unsigned long message = 0;
  ::ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &message);
  return static_cast<pid_t>(message);
}

void resume(const Thread& thread, long signal = 0) {
  const bool sees_return = thread.sequel || thread.group->has_random_device;
  ::ptrace(sees_return ? PTRACE_SYSCALL : PTRACE_CONT, thread.id, nullptr, signal);
}

// For us and all that we start. Waking a thread on another processor can cost ten times a whole stop on this
// one. A batch thread also goes on when it wakes another, so short programs take their turns in one order.
void stay_on_this_processor() {
  cpu_set_t here;
  CPU_ZERO(&here);
  CPU_SET(check(::sched_getcpu(), "find the processor"), &here);
  check(::sched_setaffinity(0, sizeof here, &here), "stay on one processor");
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

class PtraceTracer final : public Tracer {
 public:
  explicit PtraceTracer(const wire::Determinism& terms)
      : job_(terms),
        random_(terms.key),
        process_ids_(process_ids(terms.key)),
        thread_ids_(thread_ids(terms.key)) {}

  pid_t start(const std::function<void()>& launch) override {
    if (job_.terms.cpus == 1) stay_on_this_processor();
    Pipe gate = make_pipe();
    choose_next_pid(process_ids_.take());
    command_ = check(::fork(), "start a process, as the sandbox is at its limit");
    if (command_ == 0) {
      gate.write.reset();
      run_child(gate.read.get(), launch);
    }
    check(::ptrace(PTRACE_SEIZE, command_, nullptr, kOptions), "trace the command");
    adopt(command_, nullptr, /*is_thread=*/false);
    write_all(gate.write.get(), "!", "the command's gate");
    while (!has_program_ && !status_ && serve()) {
    }
    return command_;
  }

  int wait() override {
    while (!status_ && serve()) {
    }
    return status_.value_or(SIGKILL);
  }

  void conclude(wire::Exit& exit) override {
    job_.times.let_go();
    exit.clock = static_cast<std::uint64_t>(job_.clock.latest().count());
    exit.was_parallel = was_parallel_;
  }

  bool has_processes() const override { return !job_.threads.empty(); }

  void drain() override {
    while (serve()) {
    }
    job_.times.let_go();
  }

 private:
  struct Birth {
    pid_t parent = 0;
    bool is_thread = false;
  };

  [[noreturn]] void run_child(int gate, const std::function<void()>& launch) {
    try {
      // Until we are traced, the filter would make calls fail.
      if (char go = 0; ::read(gate, &go, 1) != 1) ::_exit(126);
      check(::personality(ADDR_NO_RANDOMIZE), "fix the layout of memory");
      load_filter(rules_);
      launch();
    } catch (const std::exception& error) {
      const std::string line = fmt::format("cubby: {}\n", error.what());
      std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    }
    ::_exit(126);
  }

  // Takes one event. False when no process is left.
  bool serve() {
    int status = 0;
    const pid_t id = retry([&] { return ::waitpid(-1, &status, __WALL); });
    if (id < 0) return false;
    if (WIFSTOPPED(status)) {
      on_stop(id, WSTOPSIG(status), status >> 16);
    } else {
      if (id == command_ && !status_) status_ = status;
      on_end(id);
    }
    return true;
  }

  void on_stop(pid_t id, int signal, int event) {
    // A new thread's first stop may come before its parent's word of it.
    if (!job_.threads.contains(id)) on_birth(id);
    Thread& thread = job_.threads.at(id);
    switch (event) {
      case PTRACE_EVENT_SECCOMP:
        with_call(thread, [&](Call& call) { on_call(call); });
        if (!births_.empty() && births_.back().parent == id)
          return births_.size() == 1 ? begin_birth() : void();
        break;
      case PTRACE_EVENT_CLONE:
      case PTRACE_EVENT_FORK:
      case PTRACE_EVENT_VFORK:
        thread.sequel.reset();
        if (is_giving_birth(id)) on_birth(event_message(id));
        break;
      case PTRACE_EVENT_EXEC:
        on_exec(thread);
        break;
      case PTRACE_EVENT_STOP:
        if (signal == SIGTRAP) break;
        ::ptrace(PTRACE_LISTEN, id, nullptr, nullptr);  // it stays stopped, as if we were not here
        return;
      default:
        if (signal != kCallStop) return resume(thread, signal);
        with_call(thread,
                  [](Call& call) { call.thread.sequel ? call.run_sequel() : watch_random_device(call); });
    }
    resume(thread);
  }

  // A failure of ours becomes the call's: a result that was not fixed must not reach the program.
  void with_call(Thread& thread, const auto& handle) {
    std::optional<Call> call;
    try {
      handle(call.emplace(job_, thread));
    } catch (const Error& error) {
      if (call) call->answer(error.os_error() != 0 ? -error.os_error() : -EIO);
    }
    if (call) call->flush();
  }

  void on_call(Call& call) {
    const auto rule = std::ranges::find(rules_, call.number(), &Rule::number);
    if (rule == rules_.end()) return call.answer(-ENOSYS);  // the program has a filter of its own
    if (rule->handle != nullptr) return rule->handle(call);
    job_.clock.recall_loan();  // or the child would have it too
    births_.push_back({.parent = call.thread.id,
                       .is_thread = call.number() == SYS_clone && (call.argument(0) & CLONE_THREAD) != 0});
    call.then([this](Call& failed) {
      if (is_giving_birth(failed.thread.id)) end_birth();
    });
  }

  void on_exec(Thread& thread) {
    // The thread that called exec has taken the place of the main one.
    if (const pid_t former = event_message(thread.id); former != thread.id) on_end(former);
    cancel_birth(thread.id);
    thread = {.id = thread.id, .group = thread.group};
    thread.group->steady_reads = 0;
    has_program_ = true;
    with_call(thread, prepare_program);
  }

  void on_end(pid_t id) {
    cancel_birth(id);
    const auto ended = job_.threads.extract(id);
    if (ended) --ended.mapped().group->threads;
    if (!ended || !ended.mapped().is_main()) return;
    job_.clock.drop_timers(id);
    if (const auto parent = ended.mapped().group->parent.lock()) --parent->children;
  }

  // Births take turns, since the choice of the next id holds for the whole sandbox.
  bool is_giving_birth(pid_t id) const { return !births_.empty() && births_.front().parent == id; }

  void begin_birth() {
    choose_next_pid((births_.front().is_thread ? thread_ids_ : process_ids_).take());
    resume(job_.threads.at(births_.front().parent));
  }

  void end_birth() {
    births_.pop_front();
    if (!births_.empty()) begin_birth();
  }

  void cancel_birth(pid_t parent) {
    if (is_giving_birth(parent)) return end_birth();
    std::erase_if(births_, [&](const Birth& birth) { return birth.parent == parent; });
  }

  void on_birth(pid_t id) {
    if (births_.empty()) return adopt(id, nullptr, /*is_thread=*/false);  // its parent was killed meanwhile
    adopt(id, job_.threads.at(births_.front().parent).group, births_.front().is_thread);
    end_birth();
  }

  void adopt(pid_t id, const std::shared_ptr<ThreadGroup>& parent, bool is_thread) {
    std::shared_ptr<ThreadGroup> group = parent;
    if (!is_thread) {
      group = std::make_shared<ThreadGroup>(
          ThreadGroup{.id = id,
                      .random = (parent ? parent->random : random_).branch(),
                      .parent = parent,
                      .loan_address = parent ? parent->loan_address : 0,
                      .has_random_device = parent && parent->has_random_device,
                      .is_like_us = parent ? parent->is_like_us : command_ == id});
    }
    if (is_thread || (parent && ++parent->children > 1)) was_parallel_ = true;
    ++group->threads;
    job_.threads[id] = {.id = id, .group = std::move(group)};
  }

  const std::vector<Rule> rules_ = all_rules();
  Job job_;
  Stream random_;
  PidRange process_ids_;
  PidRange thread_ids_;
  std::deque<Birth> births_;
  pid_t command_ = 0;
  std::optional<int> status_;
  bool has_program_ = false;
  bool was_parallel_ = false;
};

}  // namespace

std::unique_ptr<Tracer> make_tracer(const wire::Determinism& terms) {
  return std::make_unique<PtraceTracer>(terms);
}

}  // namespace cubby::guest::determinism
