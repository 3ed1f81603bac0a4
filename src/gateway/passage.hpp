// One connection from a sandbox, which a rule has allowed.
//
// The sandbox must not use it to reach another site that shares the server, so the name in a TLS hello, and
// in each HTTP request, must be the destination's. TLS is tunnelled untouched unless that host gets a
// credential, or the sandbox is recorded.
#pragma once

#include "gateway/commons.hpp"
#include "gateway/dialer.hpp"
#include "gateway/opening.hpp"
#include "gateway/policy.hpp"

namespace cubby::gateway {

class Passage {
 public:
  struct Surroundings {
    Commons& commons;
    Resolver& resolver;
    // The present one, which may change at any wait.
    const std::shared_ptr<const Policy>& policy;
    Traffic& traffic;
    // Comes before the sandbox can tell.
    std::function<void(const Error&)> on_failure;
  };

  Passage(Surroundings surroundings, Fd socket, Destination destination, Rule rule);

  Task<> run();
  // Whether the present policy would still lead it to the same place.
  bool is_allowed() const;
  bool is_abandoned() const { return is_gone(client_); }
  void cut();

 private:
  bool is_denied(const std::optional<Address>& address) const;
  Task<> carry();
  Task<> carry_to_peer();
  Task<> reach_server();
  Task<> play_back();
  Task<Opening> await_opening(std::string& seen);
  bool can_record(const Opening& opening) const;
  // Records that the connection has no exchange: it is opaque, or else `error` is why.
  void record_lack(bool is_secure, const Error* error = nullptr) const;
  Task<bool> client_speaks_first();
  Task<> carry_opaque(std::string seen, Opening opening);
  Task<> pass_first_line(std::string seen, Opening opening);
  Task<> intercept(std::string hello);
  Task<> carry_http(std::string input, bool is_verified);
  void check_site(std::string_view site, std::string_view where) const;
  void check_request(http::Head& request) const;
  const Policy& policy() const { return *around_.policy; }

  Surroundings around_;
  Stream client_;
  Destination destination_;
  Rule rule_;
  Dialer dialer_;
  bool is_cut_ = false;
  bool speaks_http_ = false;  // so it can be told why it is refused
};

}  // namespace cubby::gateway
