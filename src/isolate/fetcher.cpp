#include "isolate/fetcher.hpp"

#include <climits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace cubby::isolate {

Fetcher::Transfer::~Transfer() {
  curl_multi_remove_handle(multi, easy);
  curl_easy_cleanup(easy);
  curl_slist_free_all(headers);
}

Fetcher::Fetcher(const std::vector<std::string>& env) {
  for (const std::string& variable : env) {
    if (const auto [name, value] = cut(variable, '='); name == "SSL_CERT_FILE") authorities_ = value;
  }
}

std::size_t Fetcher::on_header(char* data, std::size_t /*size*/, std::size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  if (transfer.has_head) return count;  // a trailer
  transfer.partial_head.append(data, count);
  if (!trim({data, count}).empty()) return count;
  std::string head = std::exchange(transfer.partial_head, {});
  transfer.has_head = !cut(head, ' ').second.starts_with('1');
  if (transfer.has_head) transfer.news.head = std::move(head);
  return count;
}

std::size_t Fetcher::on_body(char* data, std::size_t /*size*/, std::size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  transfer.is_paused = transfer.news.body.size() >= 1_MiB;
  if (transfer.is_paused) return CURL_WRITEFUNC_PAUSE;
  transfer.news.body.append(data, count);
  return count;
}

std::int64_t Fetcher::start(const Request& request) {
  static std::int64_t last = 0;
  Transfer& transfer = transfers_[++last];
  transfer.multi = multi_.get();
  for (const std::string_view line : split(request.headers, '\n'))
    transfer.headers = curl_slist_append(transfer.headers, std::string(line).c_str());
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(transfer.easy, option, value); };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_CAINFO, authorities_.c_str());
  set(CURLOPT_ACCEPT_ENCODING, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_HTTPHEADER, transfer.headers);
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.method == "HEAD") set(CURLOPT_NOBODY, 1L);
  if (request.body) {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body->size()));
    set(CURLOPT_COPYPOSTFIELDS, request.body->c_str());
  }
  set(CURLOPT_HEADERFUNCTION, on_header);
  set(CURLOPT_WRITEFUNCTION, on_body);
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_PRIVATE})
    set(option, &transfer);
  set(CURLOPT_ERRORBUFFER, transfer.error.data());
  curl_multi_add_handle(multi_.get(), transfer.easy);
  return last;
}

Fetcher::News Fetcher::take_news(std::int64_t id) {
  const auto found = transfers_.find(id);
  if (found == transfers_.end()) return {.is_over = true, .problem = "the command that began it has ended"};
  Transfer& transfer = found->second;
  News news = std::exchange(transfer.news, {});
  if (std::exchange(transfer.is_paused, false)) curl_easy_pause(transfer.easy, CURLPAUSE_CONT);
  if (news.is_over) transfers_.erase(found);
  return news;
}

void Fetcher::wait(std::array<int, 2> fds, int milliseconds) {
  std::vector<curl_waitfd> waits;
  for (const int fd : fds) {
    if (fd >= 0) waits.push_back({.fd = fd, .events = CURL_WAIT_POLLIN});
  }
  curl_multi_poll(multi_.get(), waits.data(), static_cast<unsigned>(waits.size()),
                  milliseconds < 0 ? INT_MAX : milliseconds, nullptr);
  int count = 0;
  curl_multi_perform(multi_.get(), &count);
  while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
    Transfer* transfer = nullptr;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
    transfer->news.is_over = true;
    if (const CURLcode result = message->data.result; result != CURLE_OK)
      transfer->news.problem =
          transfer->error[0] != '\0' ? transfer->error.data() : curl_easy_strerror(result);
  }
}

}  // namespace cubby::isolate
