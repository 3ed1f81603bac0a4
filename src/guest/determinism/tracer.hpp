// Runs a command so that what it can see follows from a key and a starting time.
//
// A seccomp filter stops the calls whose results would vary, and the shepherd, as their tracer, answers them
// or corrects the kernel's answer. All other calls run at full speed, and threads run as the kernel pleases.
// This is no barrier: the sandbox confines the job as it does any other.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>

#include "wire/guest_protocol.hpp"

namespace cubby::guest::determinism {

class Tracer {
 public:
  virtual ~Tracer() = default;

  // Runs `launch` in a traced child, which exits if that returns. Comes back once it has called exec or
  // ended.
  virtual pid_t start(const std::function<void()>& launch) = 0;
  // Serves the job until that child has ended, and gives its wait status.
  virtual int wait() = 0;
  // Stamps the files that the job wrote, and adds what we know to its result.
  virtual void conclude(wire::Exit& exit) = 0;
  virtual bool has_processes() const = 0;
  // Serves what the command has left running, to its end.
  virtual void drain() = 0;
};

std::unique_ptr<Tracer> make_tracer(const wire::Determinism& terms);

}  // namespace cubby::guest::determinism
