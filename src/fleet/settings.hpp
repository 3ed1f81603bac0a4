#pragma once

#include "base/inet.hpp"
#include "bucket/s3.hpp"

namespace cubby::fleet {

// What a user or config.yaml asks for.
struct Wish {
  bucket::Place place;
  bucket::Variables variables;        // with no credentials among them, the daemon's own count too
  std::optional<Millis> evict_after;  // zero for never
  std::optional<Millis> grace;
};

struct FleetSettings {
  std::string service;  // whose pods the nodes are
  std::string pod;
  std::string pod_uid;  // with it, the Lease goes when the pod does
  std::string api;      // a URL
  std::string account = "/var/run/secrets/kubernetes.io/serviceaccount";  // has token, ca.crt and namespace
  Endpoint link{.port = 7444};                                            // every pod has this port
  std::optional<Endpoint> status;
  Millis lease = std::chrono::seconds(15);
  std::uint64_t capacity = 1000;  // running sandboxes
};

struct NodeSettings {
  std::optional<Wish> remote;  // of config.yaml
  std::optional<FleetSettings> fleet;
};

}  // namespace cubby::fleet
