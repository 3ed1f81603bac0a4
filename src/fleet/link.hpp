// Connections to the other nodes: HTTP over TLS, on which both sides prove that they have the fleet's key.
#pragma once

#include "crypto/tls.hpp"
#include "fleet/members.hpp"
#include "http/message.hpp"

namespace cubby::fleet {

// Nothing was sent.
class Unreached : public Error {
 public:
  explicit Unreached(const std::string& message) : Error(Errc::unavailable, message) {}
};

class Link {
 public:
  // When the last copy goes, it is kept for the next request if it is still open.
  using Line = std::shared_ptr<Stream>;

  // Of requests that are for the node itself. The name of the operation follows.
  static constexpr std::string_view kCalls = "/fleet/";

  explicit Link(const std::string& key);

  Task<> accept(Stream& stream) const { return server_.accept(stream); }
  // Throws Unreached.
  Task<Line> open(Member member);
  // Throws what the other node has.
  Task<std::string> call(Member member, std::string operation, std::string body, Millis patience);
  // A connection of its own, on which the other node has switched protocols.
  Task<std::unique_ptr<Stream>> upgrade(Member member, std::string operation, std::string body);
  // Ends all connections to that node, or with none, to every node.
  void cut(const std::optional<std::string>& node);

 private:
  struct Idle {
    std::unique_ptr<Stream> stream;
    Clock::time_point since;
  };
  struct Lines {
    std::vector<Idle> idle;
    std::set<Stream*> busy;
  };

  Task<std::unique_ptr<Stream>> dial(Member member);
  Line lend(const std::string& node, std::unique_ptr<Stream> stream);

  crypto::TlsServer server_;
  crypto::TlsClient client_;
  std::map<std::string, std::shared_ptr<Lines>> lines_;  // by node
};

}  // namespace cubby::fleet
