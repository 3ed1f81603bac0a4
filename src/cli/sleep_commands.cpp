// sleep, wake, pool set, pool ls, pool rm and metrics.
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

std::string pool_target(const std::string& name) {
  return "/v1/pools/" + percent_encode(name);
}

}  // namespace

int sleep_command(const Arguments& arguments) {
  return for_each_name(arguments, "NAME",
                       [](const std::string& name) { return call("POST", sandbox_target(name) + "/sleep"); });
}

int wake_command(const Arguments& arguments) {
  return for_each_name(arguments, "NAME",
                       [](const std::string& name) { return call("POST", sandbox_target(name) + "/wake"); });
}

int pool_set_command(const Arguments& arguments) {
  if (!arguments.has("--from") || !arguments.has("--size"))
    throw UsageError("--from and --size are required");
  const auto size = parse_number<std::uint32_t>(arguments.get("--size"));
  if (!size || *size > 1000)
    throw UsageError(
        fmt::format("--size: {} is not a number from 0 to 1000", in_quotes(arguments.get("--size"))));
  const std::string& source = arguments.get("--from");
  const auto [name, reference] = cut(source, '@');
  Json request{{"from", printable(name)}, {"size", *size}};
  if (name.size() < source.size()) request["checkpoint"] = printable(reference);
  print_result(call("PUT", pool_target(arguments.get("POOL")), request), arguments.has("--json"), "name");
  return 0;
}

int pool_ls_command(const Arguments& arguments) {
  const auto row = [](const Json& pool) -> Row {
    return {
        pool.at("name"),
        fmt::format("{}/{}", pool.at("ready").dump(), pool.at("size").dump()),
        pool.at("isolation"),
        pool.at("memory") == true ? "yes" : "no",
        pool.at("hits").dump(),
        pool.at("misses").dump(),
        fmt::format("{}@{}{}", pool.at("from").get<std::string>(), pool.at("checkpoint").get<std::string>(),
                    pool.at("problem").is_null() ? "" : "  # " + pool.at("problem").get<std::string>())};
  };
  print_list(call("GET", "/v1/pools"), arguments.has("--json"),
             {"POOL", "READY", "ISOLATION", "MEMORY", "HITS", "MISSES", "FROM"}, row);
  return 0;
}

int pool_rm_command(const Arguments& arguments) {
  return for_each_name(arguments, "POOL", [](const std::string& name) {
    call("DELETE", pool_target(name));
    return Json{{"name", name}, {"removed", true}};
  });
}

int metrics_command(const Arguments& /*arguments*/) {
  Connection connection("GET", "/metrics");
  connection.end_body();
  print(connection.read_all());
  return 0;
}

}  // namespace cubby::cli
