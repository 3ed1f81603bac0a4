// The APIs on a TCP port, where every request must show a key, or a token that came from one.
#pragma once

#include "api/dispatcher.hpp"
#include "crypto/tls.hpp"

namespace cubby::api {

struct RemoteSettings {
  std::optional<crypto::TlsServer> tls;
  // By which clients may call it, besides an address, localhost and the names in the certificate.
  std::vector<std::string> names;
  std::string domain;  // of E2B's port hosts, perhaps with a port
};

class RemoteApi final : public http::Handler {
 public:
  struct Apis {
    engine::Keys& keys;
    Callers& callers;
    Dispatcher& dispatcher;
  };

  RemoteApi(Apis apis, RemoteSettings settings) : apis_(apis), settings_(std::move(settings)) {}

  Task<> greet(Stream& stream) override;
  Task<> handle(http::Exchange& exchange) override;
  Task<> refuse(http::Exchange& exchange, std::exception_ptr error) override;

 private:
  void check_host(const http::Head& request) const;
  bool is_for_e2b(const http::Head& request) const;

  Apis apis_;
  RemoteSettings settings_;
};

}  // namespace cubby::api
