// Fetching by HTTP, through libcurl. Every call blocks, and one thread at a time may make them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/inet.hpp"

namespace cubby::image {

// How a URL's server is reached: by a proxy, or at one of these addresses and no other.
struct Way {
  std::optional<Url> proxy;
  std::vector<Address> addresses;
  std::uint16_t port = 0;
};

// The server was not reached, or the connection broke.
class ConnectionError : public Error {
 public:
  enum class Stage : std::uint8_t { connecting, shaking_hands, transferring };
  ConnectionError(Stage at, const std::string& message) : Error(Errc::unavailable, message), stage(at) {}
  Stage stage;
};

class Web {
 public:
  struct Hooks {
    // Asked before each request, and after each redirect. It throws to refuse.
    std::function<Way(const Url&)> find_way;
    // Called often. It may throw to give up.
    std::function<void()> keep_going;
  };

  struct Request {
    Url url;
    std::string authorization;  // goes to no other server than the URL's
    std::vector<std::string> headers;
    std::optional<std::string> form;  // makes it a POST
  };

  struct Response {
    Url url;  // after the redirects
    long status = 0;
    std::map<std::string, std::string> headers;  // by their names in lower case
    std::string complaint;                       // the start of the body, unless it is a success

    bool is_success() const { return status / 100 == 2; }
    std::string header(const std::string& name) const {
      return headers.contains(name) ? headers.at(name) : "";
    }
  };
  // Gets the body of a success, part by part. It may throw to give up.
  using Receiver = std::function<void(const Response&, std::string_view)>;

  explicit Web(Hooks hooks);
  Response fetch(Request request, const Receiver& receive);

 private:
  Response fetch_once(const Request& request, const Receiver& receive);

  Hooks hooks_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  std::optional<std::string> certificates_;
};

bool is_same_server(const Url& a, const Url& b);
// The time in a header, in seconds since the epoch.
std::optional<std::int64_t> parse_http_time(const std::string& text);

}  // namespace cubby::image
