// A warden's QEMU: its process, its monitor and its memory. Every call blocks.
#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"

namespace cubby::isolation {

class Qemu {
 public:
  struct Means {
    std::vector<std::string> argv;
    std::string filter;
    Fd memory;
    std::array<int, 3> ports{};  // in the order of wire::VmPort
    std::vector<Fd> inputs;
  };
  explicit Qemu(Means means);

  const Process& process() const { return process_; }
  // It is readable when QEMU or the machine's kernel has said something.
  int console() const { return console_.get(); }
  void read_console();
  // The line that best says why it has failed.
  std::string last_words();

  void stop() { execute("stop"); }
  void go_on() { execute("cont"); }
  // Of a machine that is stopped.
  void save(int directory);

 private:
  void execute(const std::string& command, const std::string& arguments = "{}");
  std::string read_devices();
  void write_memory(int file) const;

  pid_t pid_ = 0;
  Process process_;
  Fd memory_;
  Fd devices_;
  Fd console_;
  std::string said_;
  Fd monitor_;
  std::string unread_;
  bool has_greeted_ = false;
};

}  // namespace cubby::isolation
