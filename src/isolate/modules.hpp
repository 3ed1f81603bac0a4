// The modules of one command. The built-in `modules` finds and reads them; V8 links and runs them.
#pragma once

#include <map>
#include <string>

#include "isolate/binding.hpp"

namespace cubby::isolate {

class Modules {
 public:
  // `hooks` has resolve(specifier, referrer), source(name), describe(name, meta) and
  // importLater(specifier, referrer).
  explicit Modules(v8::Local<v8::Object> hooks);
  Modules(const Modules&) = delete;
  Modules& operator=(const Modules&) = delete;
  ~Modules();

  static void install(v8::Isolate* isolate);
  // A promise of the module's namespace.
  static Value import(Value specifier, Value referrer);

 private:
  static Modules& current();
  Value call(const char* hook, std::vector<Value> arguments) const;
  v8::Local<v8::Module> find(Value specifier, Value referrer);

  v8::Local<v8::Object> hooks_;
  std::map<std::string, v8::Global<v8::Module>> by_name_;
};

}  // namespace cubby::isolate
