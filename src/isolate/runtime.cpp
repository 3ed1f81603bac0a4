#include "isolate/runtime.hpp"

#include <libplatform/libplatform.h>

#include <algorithm>
#include <chrono>

#include <climits>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/units.hpp"
#include "isolate/command.hpp"
#include "isolate/memory.hpp"
#include "isolate/modules.hpp"

namespace cubby::isolate {
namespace {

// With no helper threads, an idle isolate does nothing at all, and a busy one takes one core. A long loop
// would then never get from the quick compiler to the good one, so it skips the first.
constexpr const char* kFlags =
    "--single-threaded --no-wasm-async-compilation --stack-size=2000 --no-maglev-osr";

int milliseconds_of(const Arguments& in) {
  return static_cast<int>(std::clamp<std::int64_t>(in.integer(0), -1, INT_MAX));
}

// A function of those parameters, with that body.
Value compile(std::string_view name, std::string_view body, std::initializer_list<const char*> parameters) {
  std::vector<v8::Local<v8::String>> names;
  for (const char* parameter : parameters) names.push_back(js_text(parameter));
  v8::ScriptCompiler::Source source(js_text(body), v8::ScriptOrigin(js_text(fmt::format("cubby:{}", name))));
  return checked(v8::ScriptCompiler::CompileFunction(v8::Isolate::GetCurrent()->GetCurrentContext(), &source,
                                                     names.size(), names.data()));
}

Value compile_builtin(std::string_view name) {
  return compile(name, builtin_source(name), {"native", "load"});
}

// It is beside V8, in the root that this process starts with.
int typescript() {
  static const Fd file = open_at(AT_FDCWD, "/typescript.js", O_RDONLY);
  return file.get();
}

void set_time_zone(const std::vector<std::string>& env) {
  static std::string present;
  const auto found =
      std::ranges::find_if(env, [](const std::string& each) { return each.starts_with("TZ="); });
  const std::string wanted = found == env.end() ? "" : found->substr(3);
  if (std::exchange(present, wanted) == wanted) return;
  ::setenv("TZ", wanted.empty() ? "UTC" : wanted.c_str(),
           1);  // NOLINT(concurrency-mt-unsafe): no other reads it
  ::tzset();
  v8::Isolate::GetCurrent()->DateTimeConfigurationChangeNotification(
      v8::Isolate::TimeZoneDetection::kRedetect);
}

void bind_runtime(v8::Local<v8::Object> natives) {
  bind(natives, "compileBuiltin", [](const Arguments& in) { return compile_builtin(in.text(0)); });
  bind(natives, "compileTypeScript", [](const Arguments& /*in*/) {
    return compile("typescript",
                   read_at(typescript(), 0, static_cast<std::size_t>(stat_fd(typescript()).st_size),
                           "the TypeScript compiler"),
                   {"module"});
  });
  bind(natives, "importModule",
       [](const Arguments& in) { return Modules::import(in.value(0), in.value(1)); });
  bind(natives, "now", [](const Arguments& /*in*/) {
    return js_number(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
            .count());
  });

  bind(natives, "idle", [](const Arguments& in) {
    Command::current().idle(milliseconds_of(in), in.value(1)->IsTrue());
    return Value();
  });
  bind(natives, "promiseState", [](const Arguments& in) {
    if (!in.value(0)->IsPromise()) return Value();
    const auto promise = in.value(0).As<v8::Promise>();
    if (promise->State() == v8::Promise::kPending) return js_list({js_number(promise->State())});
    return js_list({js_number(promise->State()), promise->Result()});
  });
  // The second argument says that a RangeError went uncaught, as it does when a buffer is refused.
  bind(natives, "exit", [](const Arguments& in) {
    if (in.value(1)->IsTrue() && take_refusal()) run_out_of_memory();
    Command::current().end(static_cast<int>(in.integer(0)));
    v8::Isolate::GetCurrent()->TerminateExecution();
    return Value();
  });
}

}  // namespace

Runtime::Runtime() : platform_(v8::platform::NewSingleThreadedDefaultPlatform()) {
  typescript();
  v8::V8::SetFlagsFromString(kFlags);
  v8::V8::SetEntropySource([](unsigned char* buffer, std::size_t size) {
    std::ranges::copy(random_bytes(size), buffer);
    return true;
  });
  v8::V8::InitializePlatform(platform_.get());
  v8::V8::EnableWebAssemblyTrapHandler(/*use_v8_signal_handler=*/true);
  v8::V8::Initialize();
  v8::Isolate::CreateParams parameters;
  prepare_memory(parameters);
  isolate_ = v8::Isolate::New(parameters);
  isolate_->Enter();
  watch_memory(isolate_);
  Modules::install(isolate_);
  isolate_->SetMicrotasksPolicy(v8::MicrotasksPolicy::kExplicit);
  isolate_->SetData(0, this);
  isolate_->SetPromiseRejectCallback([](v8::PromiseRejectMessage message) {
    const bool is_unhandled = message.GetEvent() == v8::kPromiseRejectWithNoHandler;
    v8::Isolate* isolate = v8::Isolate::GetCurrent();
    if (isolate->IsExecutionTerminating() ||
        (!is_unhandled && message.GetEvent() != v8::kPromiseHandlerAddedAfterReject))
      return;
    try {
      static_cast<Runtime*>(isolate->GetData(0))
          ->call("track", {message.GetPromise(), v8::Boolean::New(isolate, is_unhandled)});
    } catch (const Unwinding&) {
      return;
    }
  });

  const v8::HandleScope scope(isolate_);
  const v8::Local<v8::Context> context = v8::Context::New(isolate_);
  context->Enter();
  // With no prototype, it has nothing that a script could add to it.
  Value natives = v8::Object::New(isolate_, v8::Null(isolate_), nullptr, nullptr, 0);
  for (const auto add : {bind_runtime, bind_files, bind_web}) add(natives.As<v8::Object>());
  hooks_.Reset(isolate_, checked(compile_builtin("core").As<v8::Function>()->Call(
                                     context, v8::Undefined(isolate_), 1, &natives))
                             .As<v8::Object>());
}

Value Runtime::call(const char* hook, std::vector<Value> arguments) {
  const v8::Local<v8::Context> context = isolate_->GetCurrentContext();
  const auto function = checked(hooks_.Get(isolate_)->Get(context, js_text(hook))).As<v8::Function>();
  return checked(
      function->Call(context, v8::Undefined(isolate_), static_cast<int>(arguments.size()), arguments.data()));
}

// Each turn runs one callback, or waits for one to be due, or ends the command.
void Runtime::run_to_end(Command& command) {
  const v8::TryCatch attempt(isolate_);
  try {
    call("begin", {js_texts(command.order().argv), js_texts(command.order().env)});
    while (!command.has_ended()) {
      const v8::HandleScope scope(isolate_);
      do {
        isolate_->PerformMicrotaskCheckpoint();
      } while (!command.has_ended() && v8::platform::PumpMessageLoop(platform_.get(), isolate_));
      if (!command.has_ended()) call("turn");
    }
  } catch (const Unwinding&) {
    command.end(1);
  }
}

// V8 empties their queue when it is terminated in one.
void Runtime::drop_microtasks() {
  isolate_->CancelTerminateExecution();
  isolate_->TerminateExecution();
  isolate_->PerformMicrotaskCheckpoint();
  isolate_->CancelTerminateExecution();
}

void Runtime::run(std::vector<Fd> fds) {
  const v8::HandleScope scope(isolate_);
  // Its guest has given up on a command that waited too long.
  if (wait_readable(fds.at(wire::kIsolateLifeline).get(), Millis(0))) return;
  const Modules modules(hooks_.Get(isolate_));
  {
    Command command(std::move(fds), [this] { isolate_->TerminateExecution(); });
    command.tell(wire::IsolateVerdict::begun);
    read_memory_limit();
    set_time_zone(command.order().env);
    take_refusal();
    run_to_end(command);
    drop_microtasks();
    command.tell_end();
  }
  // The command may have been stopped as it ended.
  isolate_->CancelTerminateExecution();
}

}  // namespace cubby::isolate
