#include "guest/determinism/call.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include <array>

#include "base/error.hpp"
#include "guest/determinism/job.hpp"

namespace cubby::guest::determinism {
namespace {

constexpr std::array kArguments{&user_regs_struct::rdi, &user_regs_struct::rsi, &user_regs_struct::rdx,
                                &user_regs_struct::r10, &user_regs_struct::r8,  &user_regs_struct::r9};
// The ABI lets a function keep data this far below the stack pointer.
constexpr std::uint64_t kRedZone = 128;

iovec remote(std::uint64_t address, std::size_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
  return {.iov_base = reinterpret_cast<void*>(address), .iov_len = size};
}

void require_reached(bool is_reached) {
  if (!is_reached) throw_os_error(EFAULT, "reach a traced thread's memory");
}

}  // namespace

Call::Call(Job& of_job, Thread& of_thread) : job(of_job), thread(of_thread) {
  check(::ptrace(PTRACE_GETREGS, thread.id, nullptr, &registers_), "read a traced thread's registers");
}

std::uint64_t Call::argument(std::size_t index) const {
  return registers_.*kArguments.at(index);
}

void Call::answer(long result) {
  // After the call the number stays, since the kernel needs it to start an interrupted call again.
  if (!has_returned_) {
    registers_.orig_rax = ~0ULL;
    thread.sequel.reset();
  }
  registers_.rax = static_cast<std::uint64_t>(result);
  is_changed_ = true;
}

Sequel& Call::sequel() {
  if (!thread.sequel) thread.sequel = {.entry = registers_};
  return *thread.sequel;
}

void Call::then(std::function<void(Call&)> finish) {
  sequel().finish = std::move(finish);
}

void Call::set_number(long number) {
  sequel();
  registers_.orig_rax = static_cast<std::uint64_t>(number);
  is_changed_ = true;
}

void Call::set_argument(std::size_t index, std::uint64_t value) {
  sequel();
  registers_.*kArguments.at(index) = value;
  is_changed_ = true;
}

// The program's own copy may be read-only, or shared with other threads.
void Call::point_argument_at(std::size_t index, std::string_view bytes) {
  const std::uint64_t address = (stack() - kRedZone - bytes.size()) / 16 * 16;
  std::string borrowed = read(address, bytes.size());
  write(address, bytes);
  sequel().borrowed = std::move(borrowed);
  sequel().borrowed_at = address;
  set_argument(index, address);
}

void Call::run_sequel() {
  has_returned_ = true;
  if (!thread.sequel) return;
  const Sequel done = std::move(*thread.sequel);
  thread.sequel.reset();
  const auto put_back = [&](auto member) {
    is_changed_ |= std::exchange(registers_.*member, done.entry.*member) != done.entry.*member;
  };
  put_back(&user_regs_struct::orig_rax);
  for (const auto member : kArguments) put_back(member);
  if (!done.borrowed.empty()) write(done.borrowed_at, done.borrowed);
  if (done.finish) done.finish(*this);
}

void Call::flush() {
  if (std::exchange(is_changed_, false)) ::ptrace(PTRACE_SETREGS, thread.id, nullptr, &registers_);
}

std::string Call::read(std::uint64_t address, std::size_t size) const {
  std::string bytes(size, '\0');
  const iovec ours{.iov_base = bytes.data(), .iov_len = size};
  const iovec theirs = remote(address, size);
  require_reached(::process_vm_readv(thread.id, &ours, 1, &theirs, 1, 0) == std::ssize(bytes));
  return bytes;
}

bool write_memory(pid_t thread, std::uint64_t address, std::string_view bytes) {
  const iovec ours{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
  const iovec theirs = remote(address, bytes.size());
  return ::process_vm_writev(thread, &ours, 1, &theirs, 1, 0) == std::ssize(bytes);
}

void Call::write(std::uint64_t address, std::string_view bytes) const {
  require_reached(write_memory(thread.id, address, bytes));
}

std::string Call::read_path(std::uint64_t address) const {
  std::string path;
  while (address != 0 && path.size() < PATH_MAX) {
    // The next page may not be mapped.
    const std::uint64_t at = address + path.size();
    path += read(at, std::min<std::size_t>(256, PAGE_SIZE - at % PAGE_SIZE));
    if (const std::size_t end = path.find('\0'); end != std::string::npos) return path.substr(0, end);
  }
  return path;
}

std::string Call::locate(int fd) const {
  return fd == AT_FDCWD ? fmt::format("/proc/{}/cwd", thread.id)
                        : fmt::format("/proc/{}/fd/{}", thread.id, fd);
}

std::string Call::locate(int dir, std::string_view path) const {
  if (path.empty()) return locate(dir);
  if (path.starts_with('/')) return fmt::format("/proc/{}/root{}", thread.id, path);
  return fmt::format("{}/{}", locate(dir), path);
}

}  // namespace cubby::guest::determinism
