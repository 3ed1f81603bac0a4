// Whole requests and whole answers, for servers that the operator has named. Any thread may call it, and
// every call blocks. It follows no redirect.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/units.hpp"

namespace cubby::fetch {

struct Request {
  // For AWS's signature, version 4.
  struct Signer {
    std::string scope;  // REGION:SERVICE
    std::string key_id;
    std::string secret;
  };

  std::string method = "GET";
  Url url;
  std::vector<std::string> headers;
  std::string_view body;
  std::optional<Signer> signer;
  Millis patience{};  // for all of it. With none, it only must not stall.
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::string body;

  bool is_success() const { return status / 100 == 2; }
  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

// The server was not reached, or its answer was not whole.
class NoAnswer : public Error {
 public:
  explicit NoAnswer(const std::string& message) : Error(Errc::unavailable, message) {}
};

class Client {
 public:
  static constexpr std::size_t kMaxBody = 128_MiB;

  // With no `certificates` it trusts those of the machine, and uses the proxy that the environment names.
  explicit Client(std::string certificates = "");

  Response send(const Request& request);
  // Ends the calls that are under way within a second, and refuses more.
  void cancel() { is_cancelled_ = true; }
  bool is_cancelled() const { return is_cancelled_; }

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle take_handle(bool needs_trust);

  bool is_direct_;
  std::atomic<bool> is_cancelled_ = false;
  std::mutex mutex_;
  std::string certificates_;
  std::vector<Handle> idle_;  // each keeps its connections
};

}  // namespace cubby::fetch
