#include "isolate/command.hpp"

#include <grp.h>
#include <poll.h>
#include <sys/fsuid.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/units.hpp"
#include "wire/codec.hpp"

namespace cubby::isolate {
namespace {

Command* running = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

wire::IsolateResult usage_so_far() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  const auto micros = [](timeval time) {
    return static_cast<std::uint64_t>(time.tv_sec * 1'000'000 + time.tv_usec);
  };
  return {.cpu_us = micros(usage.ru_utime) + micros(usage.ru_stime),
          .peak_memory = static_cast<std::uint64_t>(usage.ru_maxrss) * 1_KiB};
}

void act_as(uid_t uid, gid_t gid) {
  ::setfsuid(uid);
  ::setfsgid(gid);
}

}  // namespace

Command::Command(std::vector<Fd> fds, std::function<void()> interrupt)
    : fds_(std::move(fds)),
      order_(wire::decode<wire::IsolateOrder>(
          read_all(fds_.at(wire::kIsolateOrder).get(), 16_MiB, "a command"))),
      interrupt_(std::move(interrupt)),
      cpu_us_before_(usage_so_far().cpu_us) {
  check(::fchdir(fds_.at(wire::kIsolateRoot).get()), "enter the sandbox's root");
  if (::chroot(".") < 0 || ::chdir("/") < 0) throw_os_error(errno, "enter the sandbox's root");
  check(::fchdir(fds_.at(wire::kIsolateDirectory).get()), "enter the working directory");
  for (const int stream : {wire::kIsolateIn, wire::kIsolateOut, wire::kIsolateErr}) {
    set_nonblocking(fds_.at(stream).get());
    files_[stream] = std::move(fds_.at(stream));
  }
  if (!order_.groups.empty()) check(::setgroups(order_.groups.size(), order_.groups.data()), "join groups");
  watchdog_ = std::thread([this, lifeline = fds_.at(wire::kIsolateLifeline).get()] {
    std::array<pollfd, 2> waits{{{.fd = done_.read.get()}, {.fd = lifeline}}};
    retry([&] { return ::poll(waits.data(), waits.size(), -1); });
    if (waits[0].revents == 0) stop();
  });
  act_as(order_.uid, order_.gid);
  running = this;
}

Command::~Command() {
  done_.write.reset();
  watchdog_.join();
  act_as(0, 0);
  if (!order_.groups.empty()) ::setgroups(0, nullptr);
  running = nullptr;
}

Command* Command::find() {
  return running;
}

Command& Command::current() {
  if (running == nullptr) fail(Errc::conflict, "no command is running");
  return *running;
}

void Command::tell(wire::IsolateVerdict verdict) const {
  std::ignore = ::write(fds_.at(wire::kIsolateVerdicts).get(), &verdict, 1);
}

void Command::tell_end() const {
  wire::IsolateResult result = usage_so_far();
  result.cpu_us -= cpu_us_before_;
  result.exit_code = static_cast<std::uint8_t>(exit_code_.value_or(1));
  const std::string bytes = static_cast<char>(wire::IsolateVerdict::ended) + wire::encode(result);
  std::ignore = ::write(fds_.at(wire::kIsolateVerdicts).get(), bytes.data(), bytes.size());
}

void Command::end(int exit_code) {
  if (!exit_code_) exit_code_ = exit_code;
}

int Command::file(std::int64_t number) const {
  const auto found = files_.find(number);
  if (found == files_.end()) throw_os_error(EBADF, "use a file");
  return found->second.get();
}

// No number is used twice, so one that a global has kept from an earlier command is refused.
std::int64_t Command::add_file(Fd file) {
  static std::int64_t last = wire::kIsolateErr;
  files_[++last] = std::move(file);
  return last;
}

void Command::close_file(std::int64_t number) {
  if (files_.erase(number) == 0) throw_os_error(EBADF, "close a file");
}

Fetcher& Command::fetcher() {
  return fetcher_ ? *fetcher_ : fetcher_.emplace(order_.env);
}

void Command::stop() {
  is_stopped_ = true;
  interrupt_();
}

void Command::wait_for(int fd, short events, int milliseconds) {
  std::array<pollfd, 2> waits{{{.fd = fds_.at(wire::kIsolateLifeline).get()}, {.fd = fd, .events = events}}};
  check(retry([&] { return ::poll(waits.data(), waits.size(), milliseconds); }), "wait");
  if (waits[0].revents == 0) return;
  // Before the watchdog wakes, so that no script sees the error.
  stop();
  throw_os_error(ECANCELED, "wait");
}

void Command::await(int fd, short events) {
  wait_for(fd, events, -1);
}

void Command::idle(int milliseconds, bool wants_input) {
  const int input = wants_input ? file(wire::kIsolateIn) : -1;
  if (!fetcher_) return wait_for(input, POLLIN, milliseconds);
  fetcher_->wait({fds_.at(wire::kIsolateLifeline).get(), input}, milliseconds);
  wait_for(-1, 0, 0);
}

}  // namespace cubby::isolate
