#include "isolate/modules.hpp"

#include "base/error.hpp"

namespace cubby::isolate {
namespace {

Modules* present = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

v8::Local<v8::Context> context() {
  return v8::Isolate::GetCurrent()->GetCurrentContext();
}

constexpr std::string_view kEval = "[eval]";

// By script id. A module's functions outlast its command if a global holds them.
std::map<int, std::string>& names() {
  static std::map<int, std::string> all;
  return all;
}

Value name_of(v8::Local<v8::Module> module) {
  const auto found = names().find(module->ScriptId());
  return js_text(found == names().end() ? kEval : found->second);
}

// No C++ exception may pass through V8's frames.
template <typename T>
v8::MaybeLocal<T> for_v8(auto work) {
  try {
    return work();
  } catch (const Error& error) {
    v8::Isolate::GetCurrent()->ThrowError(js_text(error.what()));
  } catch (const Unwinding&) {
    return {};
  }
  return {};
}

// A syntax error's stack does not say where it is.
v8::Local<v8::Module> compile(Value name, Value text) {
  v8::Isolate* isolate = v8::Isolate::GetCurrent();
  if (!text->IsString()) fail(Errc::invalid_argument, "a module's source must be text");
  v8::TryCatch attempt(isolate);
  const v8::ScriptOrigin origin(name, 0, 0, false, -1, {}, false, false, /*is_module=*/true);
  v8::ScriptCompiler::Source source(text.As<v8::String>(), origin);
  if (v8::Local<v8::Module> module; v8::ScriptCompiler::CompileModule(isolate, &source).ToLocal(&module))
    return module;
  if (const v8::Local<v8::Message> message = attempt.Message();
      !message.IsEmpty() && attempt.Exception()->IsObject()) {
    const std::string said = text_of(message->Get());
    const std::string stack =
        fmt::format("{}\n    at {}:{}:{}", said.substr(said.starts_with("Uncaught ") ? 9 : 0), text_of(name),
                    message->GetLineNumber(context()).FromMaybe(0), message->GetStartColumn() + 1);
    std::ignore = attempt.Exception().As<v8::Object>()->Set(context(), js_text("stack"), js_text(stack));
  }
  attempt.ReThrow();
  throw Unwinding();
}

}  // namespace

Modules::Modules(v8::Local<v8::Object> hooks) : hooks_(hooks) {
  present = this;
}

Modules::~Modules() {
  present = nullptr;
}

Modules& Modules::current() {
  if (present == nullptr) fail(Errc::conflict, "no command is running");
  return *present;
}

Value Modules::call(const char* hook, std::vector<Value> arguments) const {
  const Value function = checked(hooks_->Get(context(), js_text(hook)));
  if (!function->IsFunction()) fail(Errc::internal, "there is no hook {}", hook);
  return checked(function.As<v8::Function>()->Call(context(), hooks_, static_cast<int>(arguments.size()),
                                                   arguments.data()));
}

v8::Local<v8::Module> Modules::find(Value specifier, Value referrer) {
  v8::Isolate* isolate = v8::Isolate::GetCurrent();
  const Value name = call("resolve", {specifier, referrer});
  const std::string key = text_of(name);
  if (!by_name_.contains(key)) {
    const v8::Local<v8::Module> module = compile(name, call("source", {name}));
    by_name_[key].Reset(isolate, module);
    if (key != kEval) names()[module->ScriptId()] = key;
  }
  return by_name_[key].Get(isolate);
}

Value Modules::import(Value specifier, Value referrer) {
  const auto link = [](v8::Local<v8::Context> /*context*/, v8::Local<v8::String> wanted,
                       v8::Local<v8::FixedArray> /*attributes*/, v8::Local<v8::Module> by) {
    return for_v8<v8::Module>([&] { return current().find(wanted, name_of(by)); });
  };
  const v8::Local<v8::Module> module = current().find(specifier, referrer);
  if (module->GetStatus() == v8::Module::kUninstantiated &&
      module->InstantiateModule(context(), link).IsNothing())
    throw Unwinding();
  const Value evaluation = checked(module->Evaluate(context()));
  const auto give = [](const v8::FunctionCallbackInfo<v8::Value>& info) {
    info.GetReturnValue().Set(info.Data());
  };
  return checked(evaluation.As<v8::Promise>()->Then(
      context(), checked(v8::Function::New(context(), give, module->GetModuleNamespace()))));
}

void Modules::install(v8::Isolate* isolate) {
  // A module that is being evaluated may import itself, so the import waits for a microtask.
  isolate->SetHostImportModuleDynamicallyCallback(
      [](v8::Local<v8::Context> /*context*/, v8::Local<v8::Data> /*options*/, Value referrer,
         v8::Local<v8::String> specifier, v8::Local<v8::FixedArray> /*attributes*/) {
        return for_v8<v8::Promise>([&] {
          const Value promise = current().call("importLater", {specifier, referrer});
          if (!promise->IsPromise()) fail(Errc::internal, "an import gave no promise");
          return promise.As<v8::Promise>();
        });
      });
  isolate->SetHostInitializeImportMetaObjectCallback(
      [](v8::Local<v8::Context> /*context*/, v8::Local<v8::Module> module, v8::Local<v8::Object> meta) {
        std::ignore = for_v8<v8::Value>([&] { return current().call("describe", {name_of(module), meta}); });
      });
}

}  // namespace cubby::isolate
