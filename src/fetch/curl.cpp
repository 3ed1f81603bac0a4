#include "fetch/curl.hpp"

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/units.hpp"
#include "base/version.hpp"

namespace cubby::fetch {

constexpr long kConnectSeconds = 20;
constexpr long kSilenceSeconds = 30;

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail(Errc::internal, "cannot start libcurl");
  return curl;
}

void aim(CURL* curl, const Url& url) {
  curl_easy_setopt(curl, CURLOPT_URL, url.text().c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, fmt::format("cubby/{}", version()).c_str());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kSilenceSeconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, static_cast<long>(256_KiB));
}

void trust(CURL* curl, const std::string& certificates) {
  curl_blob blob{
      .data = const_cast<char*>(certificates.data()), .len = certificates.size(), .flags = CURL_BLOB_NOCOPY};
  if (blob.len > 0) curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
  if (const auto directory = env_var("SSL_CERT_DIR"))
    curl_easy_setopt(curl, CURLOPT_CAPATH, directory->c_str());
}

}  // namespace cubby::fetch
