#include "gateway/credentials.hpp"

#include <algorithm>
#include <cstring>

#include "base/text.hpp"

namespace cubby::gateway {
namespace {

constexpr std::size_t kMaxSwaps = 16;
// Each form that a sandbox has a value take must be remembered, and looked for.
constexpr std::size_t kMaxForms = 16;
constexpr std::size_t kMaxUser = 256;
// A shorter one would be found by chance, and masking it would damage downloads.
constexpr std::size_t kMinMasked = 8;
constexpr std::string_view kBasic = "basic ";

bool swap_in(std::string& text, const Secret& secret, std::size_t& swaps) {
  const std::size_t before = swaps;
  for (std::size_t at = text.find(secret.placeholder); at != std::string::npos && swaps < kMaxSwaps;
       at = text.find(secret.placeholder, at + secret.value.size())) {
    text.replace(at, secret.placeholder.size(), secret.value);
    ++swaps;
  }
  return swaps > before;
}

void blot_out(std::string& text, const std::set<std::string>& values) {
  for (const std::string& value : values) {
    while (void* found = ::memmem(text.data(), text.size(), value.data(), value.size())) {
      // Stars that were the value would be found for ever.
      std::memset(found, value.find('*') == std::string::npos ? '*' : value[0] ^ 1, value.size());
    }
  }
}

// How much of its end to keep back, as a value may start there. No value has a control character. This must
// not depend on how much of a value is matched, or a sandbox could guess it a byte at a time from where parts
// end.
std::size_t unfinished_length(std::string_view text, const std::set<std::string>& values) {
  std::size_t longest = 0;
  for (const std::string& value : values) longest = std::max(longest, value.size() - 1);
  const std::string_view end = text.substr(text.size() - std::min(text.size(), longest));
  std::size_t length = 0;
  while (length < end.size() && static_cast<unsigned char>(end[end.size() - 1 - length]) >= ' ') ++length;
  return length;
}

bool is_beneath_path(std::string_view target, std::string_view directory) {
  if (directory.ends_with('/')) directory.remove_suffix(1);
  const std::string path = percent_decode(cut(target, '?').first).value_or("..") + "/";
  return directory.empty() || (path.starts_with(percent_decode(directory).value_or("..") + "/") &&
                               path.find("/..") == std::string::npos && path.find('\\') == std::string::npos);
}

}  // namespace

void Credentials::remember(std::string_view value) {
  if (value.size() >= kMinMasked) values_.emplace(value);
}

void Credentials::swap_placeholder(http::Head& request, const Secret& secret) {
  std::size_t swaps = 0;
  for (auto& header : request.headers) {
    std::string& value = header.second;
    if (http::is_named(header, "host") || swap_in(value, secret, swaps)) continue;
    if (!http::is_named(header, "authorization") || to_lower(value.substr(0, kBasic.size())) != kBasic)
      continue;
    auto pair = base64_decode(trim(std::string_view(value).substr(kBasic.size())));
    if (!pair || pair->size() > secret.placeholder.size() + kMaxUser || !swap_in(*pair, secret, swaps))
      continue;
    const std::string encoded = base64_encode(*pair);
    if (!values_.contains(encoded) && ++forms_ > kMaxForms) continue;
    value.replace(kBasic.size(), std::string::npos, encoded);
    remember(encoded);
  }
}

void Credentials::add_to(http::Head& request, const Policy& policy) {
  // Its answer is the request.
  if (to_lower(request.method) == "trace") return;
  for (const Secret& secret : policy.secrets) {
    if (!is_verified_ || !secret.is_for(destination_)) continue;
    remember(secret.value);
    swap_placeholder(request, secret);
    // An echo could not be found in a compressed body.
    request.set("Accept-Encoding", "identity");
  }
  if (const HeaderSet* set = is_verified_ ? policy.headers_for(destination_) : nullptr) {
    for (const auto& [name, value] : set->headers) request.set(name, value);
    for (const std::string& value : set->secrets) remember(value);
    if (!set->secrets.empty()) request.set("Accept-Encoding", "identity");
  }
  const Login* closest = nullptr;
  for (const Login& login : policy.logins) {
    if (login.url.is_secure == is_verified_ && is_at(login.url, destination_) &&
        is_beneath_path(request.target, login.url.path) &&
        (closest == nullptr || login.url.path.size() > closest->url.path.size())) {
      closest = &login;
    }
  }
  // A mirror's credentials are for installing, and must not let a sandbox publish.
  if (closest == nullptr || (request.method != "GET" && request.method != "HEAD")) return;
  request.set("Authorization", closest->authorization);
  remember(cut(closest->authorization, ' ').second);
}

http::Reader::Filter Credentials::mask(http::Head& response) const {
  if (values_.empty()) return {};
  blot_out(response.reason, values_);
  for (auto& [name, value] : response.headers) {
    blot_out(name, values_);
    if (to_lower(name) != "content-length") blot_out(value, values_);
  }
  return [this, held = std::string()](std::string& part, bool is_last) mutable {
    part.insert(0, held);
    blot_out(part, values_);
    const std::size_t ready = part.size() - (is_last ? 0 : unfinished_length(part, values_));
    held = part.substr(ready);
    part.resize(ready);
  };
}

}  // namespace cubby::gateway
