// The little of Kubernetes's API that a fleet needs: a Lease for each pod, and the Service's EndpointSlices.
// Every call blocks, and one thread at a time may make them.
#pragma once

#include <set>

#include "fetch/client.hpp"
#include "fleet/settings.hpp"

namespace cubby::fleet {

// What a node tells the others of itself.
struct Load {
  std::uint64_t running = 0;
  std::uint64_t capacity = 0;
  bool has_memory = true;
  bool is_draining = false;
  std::set<std::string> layers;  // the starts of those trees' hashes

  bool has_room() const { return running < capacity && has_memory; }
};

struct Pod {
  std::string node;     // empty if it has no Lease
  std::string renewed;  // as its own clock had it
  Millis lease{};
  Load load;
  std::optional<Address> address;
  bool is_ready = false;
};

class Kubernetes {
 public:
  explicit Kubernetes(FleetSettings settings);

  const std::string& space() const { return namespace_; }
  void renew(const std::string& node, const Load& load);
  void resign();
  // By name.
  std::map<std::string, Pod> pods();
  void cancel() { client_.cancel(); }

 private:
  std::string call(const std::string& method, const std::string& path, const std::string& body = "");

  FleetSettings settings_;
  std::string namespace_;
  fetch::Client client_;
};

}  // namespace cubby::fleet
