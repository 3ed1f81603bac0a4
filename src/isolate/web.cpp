// The natives behind the web's APIs: text, URLs, digests, clones and transfers.
#include <openssl/evp.h>

#include <cstdlib>

extern "C" {
#include <ada_c.h>
}

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "isolate/binding.hpp"
#include "isolate/command.hpp"

namespace cubby::isolate {
namespace {

template <auto set>
void set_part(ada_url url, const std::string& value) {
  set(url, value.data(), value.size());
}

// The URL, its base, the number of a part to change or -1, and the part's new value. It gives every part.
Value parse_url(const Arguments& in) {
  static constexpr std::array kGetters{ada_get_href,   ada_get_protocol, ada_get_username, ada_get_password,
                                       ada_get_host,   ada_get_hostname, ada_get_port,     ada_get_pathname,
                                       ada_get_search, ada_get_hash};
  static constexpr std::array kSetters{set_part<ada_set_href>,     set_part<ada_set_protocol>,
                                       set_part<ada_set_username>, set_part<ada_set_password>,
                                       set_part<ada_set_host>,     set_part<ada_set_hostname>,
                                       set_part<ada_set_port>,     set_part<ada_set_pathname>,
                                       set_part<ada_set_search>,   set_part<ada_set_hash>};
  const std::string text = in.text(0);
  const std::string base = in.text(1);
  const std::unique_ptr<void, decltype(&ada_free)> url(
      base.empty() ? ada_parse(text.data(), text.size())
                   : ada_parse_with_base(text.data(), text.size(), base.data(), base.size()),
      ada_free);
  if (!ada_is_valid(url.get())) return {};
  if (const auto part = static_cast<std::size_t>(in.integer(2)); part < kSetters.size())
    kSetters.at(part)(url.get(), in.text(3));
  std::vector<std::string> parts;
  for (const auto get : kGetters) {
    const ada_string part = get(url.get());
    parts.emplace_back(std::string_view(part.data, part.length));
  }
  const ada_owned_string origin = ada_get_origin(url.get());
  parts.emplace_back(origin.data, origin.length);
  ada_free_owned_string(origin);
  return js_texts(parts);
}

Value digest(const Arguments& in) {
  const EVP_MD* kind = EVP_get_digestbyname(in.path(0).c_str());
  std::array<unsigned char, EVP_MAX_MD_SIZE> result{};
  unsigned size = 0;
  if (kind == nullptr ||
      EVP_Digest(in.view(1).data(), in.view(1).size(), result.data(), &size, kind, nullptr) != 1)
    fail(Errc::unsupported, "there is no digest {}", in_quotes(in.text(0)));
  return js_bytes({reinterpret_cast<const char*>(result.data()), size});
}

Value clone(const Arguments& in) {
  v8::Isolate* isolate = v8::Isolate::GetCurrent();
  v8::ValueSerializer writer(isolate);
  writer.WriteHeader();
  if (writer.WriteValue(isolate->GetCurrentContext(), in.value(0)).IsNothing()) throw Unwinding();
  const auto [bytes, size] = writer.Release();
  const std::unique_ptr<std::uint8_t, decltype(&std::free)> owner(bytes, std::free);
  v8::ValueDeserializer reader(isolate, bytes, size);
  if (reader.ReadHeader(isolate->GetCurrentContext()).IsNothing()) throw Unwinding();
  return checked(reader.ReadValue(isolate->GetCurrentContext()));
}

Value start_transfer(const Arguments& in) {
  Fetcher::Request request{.method = in.path(0), .url = in.path(1), .headers = in.path(2)};
  if (!in.value(3)->IsNull()) request.body = in.view(3);
  return js_number(static_cast<double>(Command::current().fetcher().start(request)));
}

Value take_news(const Arguments& in) {
  const Fetcher::News news = Command::current().fetcher().take_news(in.integer(0));
  if (news.head.empty() && news.body.empty() && !news.is_over) return {};
  return js_list(
      {js_bytes(news.head), js_bytes(news.body), js_number(news.is_over ? 1 : 0), js_text(news.problem)});
}

}  // namespace

void bind_web(v8::Local<v8::Object> natives) {
  bind(natives, "encode", [](const Arguments& in) { return js_bytes(in.text(0)); });
  bind(natives, "decode", [](const Arguments& in) -> Value { return js_text(in.view(0)); });
  bind(natives, "isUtf8", [](const Arguments& in) { return js_number(is_utf8(in.view(0)) ? 1 : 0); });
  bind(natives, "randomize", [](const Arguments& in) {
    random_bytes(in.bytes(0).size()).copy(in.bytes(0).data(), in.bytes(0).size());
    return Value();
  });
  bind(natives, "parseUrl", parse_url);
  bind(natives, "digest", digest);
  bind(natives, "clone", clone);
  bind(natives, "startTransfer", start_transfer);
  bind(natives, "takeNews", take_news);
  bind(natives, "dropTransfer", [](const Arguments& in) {
    Command::current().fetcher().drop(in.integer(0));
    return Value();
  });
}

}  // namespace cubby::isolate
