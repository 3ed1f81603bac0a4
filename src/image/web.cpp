#include "image/web.hpp"

#include <array>

#include "base/random.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "crypto/tls.hpp"
#include "fetch/curl.hpp"

namespace cubby::image {
namespace {

using fetch::List;

constexpr int kMaxRedirects = 10;
constexpr std::size_t kMaxComplaint = 16_KiB;
constexpr std::size_t kMaxHeaders = 200;

// An exception may not pass through libcurl's C frames, so it waits in `failure`.
struct Transfer {
  CURL* curl;
  const Web::Hooks& hooks;
  const Web::Receiver& receive;
  Web::Response response;
  std::exception_ptr failure;

  bool guarded(const auto& step) {
    try {
      step();
    } catch (...) {
      failure = std::current_exception();
    }
    return !failure;
  }

  static std::size_t on_header(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    const auto [name, value] = cut({data, size}, ':');
    if (name.starts_with("HTTP/")) self.response.headers.clear();
    curl_easy_getinfo(self.curl, CURLINFO_RESPONSE_CODE, &self.response.status);
    if (self.response.headers.size() >= kMaxHeaders) return 0;
    self.response.headers.emplace(to_lower(name), trim(value));
    return size;
  }

  static std::size_t on_data(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    if (self.response.is_success())
      return self.guarded([&] { self.receive(self.response, {data, size}); }) ? size : 0;
    return self.response.complaint.append(data, size).size() < kMaxComplaint ? size : 0;
  }

  static int on_progress(void* context, curl_off_t /*a*/, curl_off_t /*b*/, curl_off_t /*c*/,
                         curl_off_t /*d*/) {
    auto& self = *static_cast<Transfer*>(context);
    return self.guarded(self.hooks.keep_going) ? 0 : 1;
  }
};

// Returns what must live for as long as the transfer.
std::pair<List, List> take_way(CURL* curl, const Url& url, const Way& way) {
  std::pair<List, List> lists;
  // An empty one keeps libcurl from reading the environment.
  curl_easy_setopt(curl, CURLOPT_PROXY,
                   way.proxy ? host_and_port(way.proxy->host, way.proxy->port).c_str() : "");
  curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
  if (way.proxy) {
    if (way.proxy->credentials.empty()) return lists;
    const auto [user, password] = cut(way.proxy->credentials, ':');
    curl_easy_setopt(curl, CURLOPT_PROXYUSERNAME, std::string(user).c_str());
    curl_easy_setopt(curl, CURLOPT_PROXYPASSWORD, std::string(password).c_str());
    return lists;
  }
  // libcurl looks nothing up: it connects to a name of our making, which has only the vetted addresses.
  std::vector<std::string> addresses;
  addresses.reserve(way.addresses.size());
  for (const Address& address : way.addresses)
    addresses.push_back(address.is_v6 ? "[" + address.text() + "]" : address.text());
  const std::string place =
      fmt::format("{}.invalid:{}", fingerprint(url.host + join(addresses, ",")), way.port);
  lists.first.add("::" + place);
  lists.second.add(fmt::format("{}:{}", place, join(addresses, ",")));
  curl_easy_setopt(curl, CURLOPT_CONNECT_TO, lists.first.get());
  curl_easy_setopt(curl, CURLOPT_RESOLVE, lists.second.get());
  return lists;
}

[[noreturn]] void report(CURLcode code, const Url& url, std::string_view detail) {
  using enum ConnectionError::Stage;
  if (code == CURLE_PEER_FAILED_VERIFICATION) {
    fail(Errc::permission_denied,
         "the certificate of {} is not trusted ({}); the daemon's SSL_CERT_FILE can name its CA",
         url.authority(), printable(detail));
  }
  const std::string reason = to_lower(curl_easy_strerror(code));
  if (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_PROXY)
    throw ConnectionError(connecting, fmt::format("cannot connect to {}", url.authority()));
  if (code == CURLE_SSL_CONNECT_ERROR)
    throw ConnectionError(shaking_hands, fmt::format("the TLS handshake with {} failed", url.authority()));
  throw ConnectionError(transferring, fmt::format("the connection to {} broke: {}", url.authority(), reason));
}

}  // namespace

bool is_same_server(const Url& a, const Url& b) {
  return std::tie(a.is_secure, a.host, a.port) == std::tie(b.is_secure, b.host, b.port);
}

std::optional<std::int64_t> parse_http_time(const std::string& text) {
  const time_t time = curl_getdate(text.c_str(), nullptr);
  return time < 0 ? std::nullopt : std::optional(time);
}

Web::Web(Hooks hooks) : hooks_(std::move(hooks)), curl_(fetch::new_handle(), curl_easy_cleanup) {}

Web::Response Web::fetch_once(const Request& request, const Receiver& receive) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  const auto way = take_way(curl, request.url, hooks_.find_way(request.url));
  List headers;
  for (const std::string& line : request.headers) headers.add(line);
  if (printable(request.authorization) != request.authorization)
    fail(Errc::invalid_argument, "the credential has a control character in it");
  if (!request.authorization.empty()) headers.add("Authorization: " + request.authorization);
  if (request.url.is_secure) {
    if (!certificates_) certificates_ = crypto::trusted_certificates();
    fetch::trust(curl, *certificates_);
  }
  if (request.form) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.form->c_str());

  Transfer transfer{.curl = curl, .hooks = hooks_, .receive = receive, .response = {.url = request.url}};
  std::array<char, CURL_ERROR_SIZE> detail{};
  fetch::aim(curl, request.url);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Transfer::on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::on_data);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Transfer::on_progress);
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
    curl_easy_setopt(curl, option, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);

  const char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  transfer.response.headers["location"] = location != nullptr ? location : "";
  // It keeps its connections, and forgets what is about to go.
  curl_easy_reset(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK && transfer.response.complaint.empty()) report(code, request.url, detail.data());
  return std::move(transfer.response);
}

Web::Response Web::fetch(Request request, const Receiver& receive) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Response response = fetch_once(request, receive);
    if (response.status / 100 != 3 || response.header("location").empty()) return response;
    Url next = in_context("a redirect", [&] { return Url::parse(response.header("location")); });
    if (!is_same_server(next, request.url)) {
      request.authorization.clear();
      request.form.reset();
    }
    request.url = std::move(next);
  }
  fail(Errc::unavailable, "{} redirects more than {} times", request.url.authority(), kMaxRedirects);
}

}  // namespace cubby::image
