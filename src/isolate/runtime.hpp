// V8, with one isolate and one context that last as long as the process.
//
// The context has no Node.js. What a script can do beyond the language is in js/, whose files are functions
// of the natives and of `load`, and are compiled when they are first used.
#pragma once

#include <v8.h>

#include <memory>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "isolate/binding.hpp"

namespace cubby::isolate {

class Command;

// Empty if there is none of that name.
std::string_view builtin_source(std::string_view name);

// It is never destroyed.
class Runtime {
 public:
  Runtime();

  // `fds` are those of wire::IsolateFd.
  void run(std::vector<Fd> fds);

 private:
  Value call(const char* hook, std::vector<Value> arguments = {});
  void run_to_end(Command& command);
  void drop_microtasks();

  std::unique_ptr<v8::Platform> platform_;
  v8::Isolate* isolate_ = nullptr;

  v8::Global<v8::Object> hooks_;
};

}  // namespace cubby::isolate
