// A system call of a stopped thread, and the means to change it. Changes to registers reach the thread when
// it is flushed. An address that the thread could not use itself throws, and the call then fails with EFAULT.
#pragma once

#include <sys/user.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"

namespace cubby::guest::determinism {

class Call;
struct Job;
struct Thread;

// What is left to do when a call returns.
struct Sequel {
  std::function<void(Call&)> finish;
  user_regs_struct entry{};  // the registers as the program set them
  std::uint64_t borrowed_at = 0;
  std::string borrowed;  // what the stack held there
};

class Call {
 public:
  Call(Job& of_job, Thread& of_thread);

  long number() const { return static_cast<long>(registers_.orig_rax); }
  std::uint64_t argument(std::size_t index) const;
  int int_argument(std::size_t index) const { return static_cast<int>(argument(index)); }
  long result() const { return static_cast<long>(registers_.rax); }
  std::uint64_t stack() const { return registers_.rsp; }

  // Gives the result without the kernel's work, or in place of the kernel's result.
  void answer(long result);
  // Asks to see the call again when it returns, with its own number and arguments back in place.
  void then(std::function<void(Call&)> finish);
  // These three need `then`, which undoes them.
  void set_number(long number);
  void set_argument(std::size_t index, std::uint64_t value);
  void point_argument_at(std::size_t index, std::string_view bytes);
  void run_sequel();
  void flush();

  std::string read(std::uint64_t address, std::size_t size) const;
  void write(std::uint64_t address, std::string_view bytes) const;
  std::string read_path(std::uint64_t address) const;
  template <typename T>
  T get(std::uint64_t address) const {
    T value;
    std::memcpy(&value, read(address, sizeof value).data(), sizeof value);
    return value;
  }
  template <typename T>
  void put(std::uint64_t address, const T& value) const {
    write(address, bytes_of(value));
  }
  template <typename T>
  static std::string_view bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }

  // Our name for the thread's descriptor, and for what it means by `path` in the directory `dir`.
  std::string locate(int fd) const;
  std::string locate(int dir, std::string_view path) const;

  Job& job;
  Thread& thread;

 private:
  Sequel& sequel();

  user_regs_struct registers_{};
  bool is_changed_ = false;
  bool has_returned_ = false;
};

// For a thread that may not be stopped. False if it fails.
bool write_memory(pid_t thread, std::uint64_t address, std::string_view bytes);

// Which calls the job's filter hands to the tracer, and what it does with them.
struct Rule {
  enum class When : std::uint8_t {
    always,
    non_null,  // `argument` is a pointer, and given
    positive,  // `argument` is an int above zero
    absent,    // the call fails as if the kernel lacked it
  };

  long number = 0;
  void (*handle)(Call&) = nullptr;
  When when = When::always;
  std::uint8_t argument = 0;
};

std::vector<Rule> time_rules();
std::vector<Rule> wait_rules();
std::vector<Rule> random_rules();
std::vector<Rule> machine_rules();
std::vector<Rule> open_rules();
std::vector<Rule> status_rules();

}  // namespace cubby::guest::determinism
