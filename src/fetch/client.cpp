#include "fetch/client.hpp"

#include <array>

#include "base/error.hpp"
#include "base/inet.hpp"
#include "base/text.hpp"
#include "crypto/tls.hpp"
#include "fetch/curl.hpp"

namespace cubby::fetch {
namespace {

constexpr std::size_t kMaxHeaders = 200;

std::size_t on_header(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& response = *static_cast<Response*>(context);
  const auto [name, value] = cut({data, size}, ':');
  if (name.starts_with("HTTP/")) response.headers.clear();
  response.headers.emplace(to_lower(name), trim(value));
  return response.headers.size() > kMaxHeaders ? 0 : size;
}

std::size_t on_data(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& response = *static_cast<Response*>(context);
  if (response.body.empty()) {
    const auto length = parse_number<std::size_t>(response.header("content-length"));
    response.body.reserve(std::min(length.value_or(0), Client::kMaxBody));
  }
  return response.body.append(data, size).size() > Client::kMaxBody ? 0 : size;
}

int on_progress(void* context, curl_off_t /*a*/, curl_off_t /*b*/, curl_off_t /*c*/, curl_off_t /*d*/) {
  return static_cast<const Client*>(context)->is_cancelled() ? 1 : 0;
}

bool is_local(const Url& url) {
  const auto address = Address::parse(url.host);
  return url.host == "localhost" || (address && address->is_loopback());
}

void set_method(CURL* curl, const Request& request) {
  if (request.method == "HEAD") {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    return;
  }
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.method == "GET" || request.method == "DELETE") return;
  curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.empty() ? "" : &request.body.front());
  curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, static_cast<long>(1_MiB));
}

}  // namespace

Client::Client(std::string certificates)
    : is_direct_(!certificates.empty()), certificates_(std::move(certificates)) {}

Client::Handle Client::take_handle(bool needs_trust) {
  const std::scoped_lock lock(mutex_);
  if (needs_trust && certificates_.empty()) certificates_ = crypto::trusted_certificates();
  if (idle_.empty()) return {new_handle(), curl_easy_cleanup};
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  return handle;
}

Response Client::send(const Request& request) {
  if (is_cancelled_) fail(Errc::unavailable, "the daemon is stopping");
  List headers;
  for (const std::string& line : request.headers) {
    if (printable(line) != line) fail(Errc::invalid_argument, "a credential has a control character in it");
    headers.add(line);
  }
  Handle handle = take_handle(request.url.is_secure);
  CURL* curl = handle.get();
  aim(curl, request.url);
  set_method(curl, request);
  if (request.url.is_secure) trust(curl, certificates_);
  if (is_direct_) curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  if (is_direct_ || is_local(request.url)) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  if (const auto& signer = request.signer) {
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, ("aws:amz:" + signer->scope).c_str());
    curl_easy_setopt(curl, CURLOPT_USERNAME, signer->key_id.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, signer->secret.c_str());
  }
  Response response;
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(request.patience.count()));
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA})
    curl_easy_setopt(curl, option, &response);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, this);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  curl_easy_reset(curl);
  {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(handle));
  }
  if (code == CURLE_PEER_FAILED_VERIFICATION) {
    fail(Errc::permission_denied,
         "the certificate of {} is not trusted ({}); the daemon's SSL_CERT_FILE can name its CA",
         request.url.authority(), printable(detail.data()));
  }
  if (code == CURLE_OK) return response;
  if (is_cancelled_) fail(Errc::unavailable, "the daemon is stopping");
  throw NoAnswer(
      fmt::format("no answer from {}: {}", request.url.authority(), to_lower(curl_easy_strerror(code))));
}

}  // namespace cubby::fetch
