#include "isolate/binding.hpp"

#include <cmath>
#include <cstring>

#include "base/error.hpp"

namespace cubby::isolate {
namespace {

v8::Isolate* current() {
  return v8::Isolate::GetCurrent();
}

void call_native(const v8::FunctionCallbackInfo<v8::Value>& info) {
  try {
    const Value result = reinterpret_cast<Native>(info.Data().As<v8::External>()->Value())(Arguments(info));
    if (!result.IsEmpty()) info.GetReturnValue().Set(result);
  } catch (const Error& error) {
    const Value thrown = v8::Exception::Error(js_text(error.what()));
    if (const char* code = error.os_error() != 0 ? ::strerrorname_np(error.os_error()) : nullptr) {
      std::ignore = thrown.As<v8::Object>()->CreateDataProperty(current()->GetCurrentContext(),
                                                                js_text("code"), js_text(code));
    }
    current()->ThrowException(thrown);
  } catch (const Unwinding&) {
    return;
  }
}

}  // namespace

v8::Local<v8::String> js_text(std::string_view text) {
  if (text.size() > v8::String::kMaxLength) fail(Errc::too_large, "the text is too long for a string");
  return checked(v8::String::NewFromUtf8(current(), text.empty() ? "" : text.data(),
                                         v8::NewStringType::kNormal, static_cast<int>(text.size())));
}

Value js_number(double number) {
  return v8::Number::New(current(), number);
}

Value js_bytes(std::string_view bytes) {
  const v8::Local<v8::ArrayBuffer> buffer = v8::ArrayBuffer::New(current(), bytes.size());
  bytes.copy(static_cast<char*>(buffer->Data()), bytes.size());
  return v8::Uint8Array::New(buffer, 0, bytes.size());
}

Value js_list(std::vector<Value> values) {
  return v8::Array::New(current(), values.data(), values.size());
}

Value js_texts(const std::vector<std::string>& texts) {
  std::vector<Value> values;
  values.reserve(texts.size());
  for (const std::string& text : texts) values.emplace_back(js_text(text));
  return js_list(std::move(values));
}

std::string text_of(Value value) {
  if (!value->IsString()) throw_os_error(EINVAL, "take what is not a string");
  const v8::Local<v8::String> string = value.As<v8::String>();
  std::string text(string->Utf8LengthV2(current()), '\0');
  string->WriteUtf8V2(current(), text.data(), text.size(), v8::String::WriteFlags::kReplaceInvalidUtf8);
  return text;
}

std::string Arguments::text(int at) const {
  return text_of(info_[at]);
}

std::string Arguments::path(int at) const {
  std::string path = text(at);
  if (path.find('\0') != std::string::npos) throw_os_error(EINVAL, "take text that has a zero byte");
  return path;
}

std::int64_t Arguments::integer(int at) const {
  constexpr double kMaxSafe = 9'007'199'254'740'991.0;
  const double number = info_[at]->IsNumber() ? info_[at].As<v8::Number>()->Value() : NAN;
  if (std::isnan(number) || std::abs(number) > kMaxSafe)
    throw_os_error(EINVAL, "take what is not a whole number");
  return static_cast<std::int64_t>(number);
}

std::span<char> Arguments::bytes(int at) const {
  if (!info_[at]->IsArrayBufferView()) throw_os_error(EINVAL, "take what is not a typed array");
  const auto view = info_[at].As<v8::ArrayBufferView>();
  if (view->ByteLength() == 0) return {};
  return {static_cast<char*>(view->Buffer()->Data()) + view->ByteOffset(), view->ByteLength()};
}

std::string_view Arguments::view(int at) const {
  const std::span<char> all = bytes(at);
  return {all.data(), all.size()};
}

void bind(v8::Local<v8::Object> natives, const char* name, Native native) {
  const v8::Local<v8::Context> context = current()->GetCurrentContext();
  const v8::Local<v8::External> data = v8::External::New(current(), reinterpret_cast<void*>(native));
  natives->Set(context, js_text(name), checked(v8::Function::New(context, call_native, data))).Check();
}

}  // namespace cubby::isolate
