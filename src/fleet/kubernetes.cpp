#include "fleet/kubernetes.hpp"

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"

namespace cubby::fleet {
namespace {

using nlohmann::json;

constexpr const char* kLabel = "cubby-fleet";
constexpr const char* kLoad = "cubby-load";
constexpr Millis kPatience(3000);

std::string leases_in(const std::string& space) {
  return fmt::format("/apis/coordination.k8s.io/v1/namespaces/{}/leases", space);
}

// A list that is empty may be null.
json member(const json& object, const char* name) {
  return object.is_object() ? object.value(name, json()) : json();
}

void read_lease(const json& lease, Pod& pod) {
  const json& spec = lease.at("spec");
  const json load = json::parse(lease.at("metadata").at("annotations").at(kLoad).get<std::string>());
  pod.load = {.running = load.at("running"),
              .capacity = load.at("capacity"),
              .has_memory = load.at("memory"),
              .is_draining = load.at("draining"),
              .layers = load.at("layers")};
  pod.renewed = spec.at("renewTime");
  pod.lease = std::chrono::seconds(spec.at("leaseDurationSeconds").get<std::uint32_t>());
  pod.node = spec.at("holderIdentity");
}

void read_slice(const json& slice, bool wants_v6, std::map<std::string, Pod>& pods) {
  if (slice.at("addressType") != (wants_v6 ? "IPv6" : "IPv4")) return;
  for (const json& endpoint : member(slice, "endpoints")) {
    const json name = member(member(endpoint, "targetRef"), "name");
    if (!name.is_string()) continue;
    Pod& pod = pods[name];
    pod.address = Address::parse(endpoint.at("addresses").at(0).get<std::string>());
    pod.is_ready = member(member(endpoint, "conditions"), "ready") != false;
  }
}

}  // namespace

Kubernetes::Kubernetes(FleetSettings settings)
    : settings_(std::move(settings)),
      namespace_(trim(read_file(AT_FDCWD, join_path(settings_.account, "namespace"), 1_KiB))),
      client_(read_file(AT_FDCWD, join_path(settings_.account, "ca.crt"))) {}

std::string Kubernetes::call(const std::string& method, const std::string& path, const std::string& body) {
  // The kubelet replaces it from time to time.
  const std::string token = read_file(AT_FDCWD, join_path(settings_.account, "token"), 64_KiB);
  fetch::Request request{.method = method,
                         .url = Url::parse(settings_.api),
                         .headers = {fmt::format("Authorization: Bearer {}", trim(token))},
                         .body = body,
                         .patience = kPatience};
  request.url.path = path;
  if (!body.empty()) request.headers.emplace_back("Content-Type: application/apply-patch+yaml");
  fetch::Response response = client_.send(request);
  if (response.is_success()) return std::move(response.body);
  const json message = member(json::parse(response.body, nullptr, /*allow_exceptions=*/false), "message");
  fail(response.status / 100 == 4 ? Errc::permission_denied : Errc::unavailable, "Kubernetes answered {}: {}",
       response.status, message.is_string() ? printable(message.get<std::string>()) : "");
}

void Kubernetes::renew(const std::string& node, const Load& load) {
  const json said{{"running", load.running},
                  {"capacity", load.capacity},
                  {"memory", load.has_memory},
                  {"draining", load.is_draining},
                  {"layers", load.layers}};
  json metadata{{"name", settings_.pod},
                {"labels", {{kLabel, settings_.service}}},
                {"annotations", {{kLoad, said.dump()}}}};
  if (!settings_.pod_uid.empty()) {
    metadata["ownerReferences"] = json::array(
        {{{"apiVersion", "v1"}, {"kind", "Pod"}, {"name", settings_.pod}, {"uid", settings_.pod_uid}}});
  }
  // It takes only microseconds.
  std::string now = format_time(wall_now());
  now.insert(now.size() - 1, "000");
  const json lease{
      {"apiVersion", "coordination.k8s.io/v1"},
      {"kind", "Lease"},
      {"metadata", metadata},
      {"spec",
       {{"holderIdentity", node},
        {"leaseDurationSeconds", std::chrono::ceil<std::chrono::seconds>(settings_.lease).count()},
        {"renewTime", now}}}};
  call("PATCH", fmt::format("{}/{}?fieldManager=cubbyd&force=true", leases_in(namespace_), settings_.pod),
       lease.dump());
}

void Kubernetes::resign() {
  call("DELETE", fmt::format("{}/{}", leases_in(namespace_), settings_.pod));
}

std::map<std::string, Pod> Kubernetes::pods() {
  const auto list = [&](const std::string& path, const char* label) {
    const std::string selector = percent_encode(fmt::format("{}={}", label, settings_.service));
    return member(json::parse(call("GET", fmt::format("{}?labelSelector={}", path, selector))), "items");
  };
  std::map<std::string, Pod> found;
  try {
    for (const json& lease : list(leases_in(namespace_), kLabel))
      read_lease(lease, found[lease.at("metadata").at("name")]);
    const std::string slices =
        fmt::format("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", namespace_);
    for (const json& slice : list(slices, "kubernetes.io/service-name"))
      read_slice(slice, settings_.link.address.is_v6, found);
  } catch (const json::exception& error) {
    fail(Errc::unavailable, "Kubernetes's answer is not as it should be: {}", error.what());
  }
  return found;
}

}  // namespace cubby::fleet
