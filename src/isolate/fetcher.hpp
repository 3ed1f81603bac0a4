// The transfers behind `fetch`. They leave the sandbox as any program's connections do: through the gateway.
#pragma once

#include <curl/curl.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace cubby::isolate {

class Fetcher {
 public:
  struct Request {
    std::string method;
    std::string url;
    std::string headers;  // one on each line
    std::optional<std::string> body;
  };
  // What has come since the last time.
  struct News {
    std::string head;  // once it is whole
    std::string body;
    bool is_over = false;
    std::string problem;
  };

  // `env` names the authorities to trust.
  explicit Fetcher(const std::vector<std::string>& env);

  std::int64_t start(const Request& request);
  // A transfer whose news is not taken soon stands still.
  News take_news(std::int64_t id);
  void drop(std::int64_t id) { transfers_.erase(id); }
  // Also ends when one of `fds` is readable.
  void wait(std::array<int, 2> fds, int milliseconds);

 private:
  struct Transfer {
    Transfer() = default;
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;
    ~Transfer();

    CURLM* multi = nullptr;
    CURL* easy = curl_easy_init();
    curl_slist* headers = nullptr;
    std::array<char, CURL_ERROR_SIZE> error{};
    std::string partial_head;
    News news;
    bool has_head = false;
    bool is_paused = false;
  };

  static std::size_t on_header(char* data, std::size_t size, std::size_t count, void* context);
  static std::size_t on_body(char* data, std::size_t size, std::size_t count, void* context);

  std::string authorities_ = "/etc/ssl/certs/ca-certificates.crt";
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::map<std::int64_t, Transfer> transfers_;
};

}  // namespace cubby::isolate
