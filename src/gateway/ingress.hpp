// The way in: a URL for each shared port. It has a listener of its own, so that a sandbox's pages never have
// the origin of the API.
#pragma once

#include <map>
#include <set>

#include "async/condition.hpp"
#include "crypto/tls.hpp"
#include "gateway/ticket.hpp"
#include "http/relay.hpp"
#include "store/records.hpp"

namespace cubby::gateway {

struct IngressSettings {
  std::optional<Endpoint> listen;  // by default loopback, on a port that the home remembers
  std::string domain = "localhost";
  std::optional<crypto::TlsServer> tls;
  std::size_t max_connections = 256;
};

class Ingress {
 public:
  // Connects to a port of the sandbox with that id, which it starts if need be.
  using Dial = std::function<Task<std::unique_ptr<Stream>>(std::string sandbox, std::uint16_t port)>;

  // For an id that has no share here. It leads to the ingress of the node that has it, or else is null,
  // perhaps because it has been brought here. `from` is the visitor's address.
  using Refer = std::function<Task<std::unique_ptr<Stream>>(std::string sandbox, std::string from)>;

  Ingress(std::string home, IngressSettings settings, Dial dial)
      : home_(std::move(home)), settings_(std::move(settings)), dial_(std::move(dial)) {}

  // Does nothing if it listens already.
  void listen();
  Task<> shut_down();
  void refer_by(Refer refer) { refer_ = std::move(refer); }
  // A visitor whom another node has referred here.
  void adopt(Fd socket, std::string from);

  bool has_shares() const { return !shares_.empty(); }
  // An empty token is left out.
  std::string url_of(const store::ShareRecord& share, const std::string& token) const;
  std::vector<store::ShareRecord> shares_of(const std::string& sandbox) const;
  // Closes the connections that came by a share that is not among these.
  void set_shares(const std::string& sandbox, std::vector<store::ShareRecord> shares);

 private:
  struct Visit;
  struct Admission {
    store::ShareRecord share;
    std::string token;  // if it came in the URL, and is to become a cookie
  };

  void make_room() const;
  Task<> accept_all(Stream& listener);
  Task<> serve(Fd socket, std::string from);
  Task<std::optional<bool>> refer(Visit& visit, http::Reader& reader);
  // Returns the last response, if there is to be one.
  Task<std::string> serve_requests(Visit& visit);
  Task<bool> pass_on(Visit& visit, http::Reader& reader, Admission admission);
  std::optional<Admission> admit(const Ticket& ticket) const;
  std::string cookie_for(const Admission& admission) const;

  std::string home_;
  IngressSettings settings_;
  Dial dial_;
  Refer refer_;
  std::vector<std::unique_ptr<Stream>> listeners_;
  std::uint16_t port_ = 0;
  std::map<std::string, std::vector<store::ShareRecord>> shares_;
  std::set<Visit*> visits_;
  bool stopping_ = false;
  TaskGroup tasks_;
};

}  // namespace cubby::gateway
