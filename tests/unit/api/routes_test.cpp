#include <set>

#include <nlohmann/json.hpp>

#include "api/embedded.hpp"
#include "api/native/api.hpp"
#include "base/text.hpp"
#include "support.hpp"

namespace cubby::api {
namespace {

// "method path", with the names of its query parameters.
using Operations = std::map<std::string, std::set<std::string>>;

Operations documented() {
  using nlohmann::json;
  const json document = json::parse(openapi_document());
  Operations operations;
  for (const auto& [path, item] : document.at("paths").items()) {
    for (const auto& [method, operation] : item.items()) {
      if (method == "parameters") continue;
      auto& names = operations[fmt::format("{} {}", method, path)];
      for (const json& listed : operation.value("parameters", json::array())) {
        const std::string reference = listed.value("$ref", "");
        names.insert((reference.empty() ? listed : document.at(json::json_pointer(reference.substr(1))))
                         .at("name")
                         .get<std::string>());
      }
    }
  }
  return operations;
}

TEST(OpenApi, HasExactlyTheRoutesAndQueryParametersThatAreServed) {
  Operations served;
  for (const Route& route : all_routes()) {
    auto& names = served[fmt::format("{} {}", to_lower(route.method), route.path)];
    for (const std::string_view name : route.query) names.emplace(name);
  }
  EXPECT_EQ(served, documented());
}

}  // namespace
}  // namespace cubby::api
