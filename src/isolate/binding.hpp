// Calls from the built-in JavaScript to C++. A script can reach none of them directly, but it can change what
// the built-ins rely on, so every argument is checked.
#pragma once

#include <v8.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cubby::isolate {

using Value = v8::Local<v8::Value>;

// Thrown when JavaScript has an exception on its way, or is being terminated.
struct Unwinding {};

template <typename T>
v8::Local<T> checked(v8::MaybeLocal<T> maybe) {
  v8::Local<T> result;
  if (!maybe.ToLocal(&result)) throw Unwinding();
  return result;
}

v8::Local<v8::String> js_text(std::string_view text);
Value js_number(double number);
Value js_bytes(std::string_view bytes);
Value js_list(std::vector<Value> values);
Value js_texts(const std::vector<std::string>& texts);
std::string text_of(Value value);

// None of these runs JavaScript, so the bytes stay in place for as long as the call lasts.
class Arguments {
 public:
  explicit Arguments(const v8::FunctionCallbackInfo<v8::Value>& info) : info_(info) {}

  Value value(int at) const { return info_[at]; }
  std::string text(int at) const;
  // Text that a system call will take.
  std::string path(int at) const;
  std::int64_t integer(int at) const;
  std::span<char> bytes(int at) const;
  std::string_view view(int at) const;

 private:
  const v8::FunctionCallbackInfo<v8::Value>& info_;
};

// An empty result is `undefined`. An Error becomes JavaScript's, with the name of its errno as `code`.
using Native = Value (*)(const Arguments&);
void bind(v8::Local<v8::Object> natives, const char* name, Native native);

// Each adds the natives of its file.
void bind_files(v8::Local<v8::Object> natives);
void bind_web(v8::Local<v8::Object> natives);

}  // namespace cubby::isolate
