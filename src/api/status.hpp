// What a fleet's node tells Kubernetes and Prometheus, on a port of its own and with no key.
#pragma once

#include "api/native/api.hpp"

namespace cubby::api {

class StatusApi final : public http::Handler {
 public:
  StatusApi(NativeApi& native, fleet::Node& node) : native_(native), node_(node) {}

  Task<> handle(http::Exchange& exchange) override;
  Task<> refuse(http::Exchange& exchange, std::exception_ptr error) override {
    return native_.refuse(exchange, error);
  }

 private:
  NativeApi& native_;
  fleet::Node& node_;
};

}  // namespace cubby::api
