// net, share and unshare.
#include <nlohmann/json.hpp>

#include "base/inet.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/remote.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

std::string network_target(const Arguments& arguments, std::string_view action) {
  return fmt::format("{}/network/{}", sandbox_target(arguments.get("NAME")), action);
}

std::string share_target(const Arguments& arguments) {
  std::uint16_t port = 0;
  as_usage([&] { port = parse_port(arguments.get("PORT")); });
  return fmt::format("{}/ports/{}/share", sandbox_target(arguments.get("NAME")), port);
}

std::string text_or(const Json& value, const char* fallback) {
  if (value.is_null()) return fallback;
  return value.is_string() ? value.get<std::string>() : value.dump();
}

}  // namespace

int net_allow_command(const Arguments& arguments) {
  // Each becomes the option that would have given it to `create`.
  Arguments options = arguments;
  for (const std::string& rule : arguments.all("RULE")) {
    const char* option = arguments.has("--private") && !rule.starts_with('@') ? "--allow-private" : "--allow";
    options.given[rule.find('=') != std::string::npos ? "--route" : option].push_back(rule);
  }
  const auto is_preset = [](const std::string& rule) { return rule.starts_with('@'); };
  std::vector<std::string> images;
  if (std::ranges::any_of(arguments.all("RULE"), is_preset))
    images.push_back(call("GET", sandbox_target(arguments.get("NAME"))).at("image"));
  const Json request = network_request(options, images);
  if (request.empty()) throw UsageError("give a rule, or --secret");
  const Json network = call("POST", network_target(arguments, "allow"), request);
  if (arguments.has("--json")) print_json(network);
  return 0;
}

int net_revoke_command(const Arguments& arguments) {
  Json request;
  for (const char* kind : {"RULE", "--secret"}) {
    for (const std::string& rule : arguments.all(kind)) request["rules"].push_back(text(rule, "a rule"));
  }
  if (request.empty()) throw UsageError("give a rule, or --secret");
  const Json network = call("POST", network_target(arguments, "revoke"), request);
  if (arguments.has("--json")) print_json(network);
  return 0;
}

int net_log_command(const Arguments& arguments) {
  const auto row = [](const Json& record) -> Row {
    std::string verdict = record.at("open") == true ? "open" : record.at("verdict").get<std::string>();
    if (record.at("count") != 1) verdict += " x" + record.at("count").dump();
    return {short_time(record.at("time")),
            record.at("host"),
            text_or(record.at("port"), "-"),
            verdict,
            text_or(record.at("rule"), "-"),
            format_size(record.at("bytes_sent")),
            format_size(record.at("bytes_received")),
            text_or(record.at("reason"), "")};
  };
  print_list(call("GET", network_target(arguments, "log")), arguments.has("--json"),
             {"TIME", "HOST", "PORT", "VERDICT", "RULE", "SENT", "RECEIVED", "REASON"}, row);
  return 0;
}

int share_command(const Arguments& arguments) {
  Json request{{"public", arguments.has("--public")}};
  if (const auto ttl = arguments.find("--ttl"))
    as_usage([&] { request["ttl_ms"] = in_context("--ttl", [&] { return positive_duration(*ttl); }); });
  const Json share = call("POST", share_target(arguments), request);
  print_result(share, arguments.has("--json"), "url");
  if (remote_daemon() && is_beneath(Url::parse(share.at("url").get<std::string>()).host, "localhost")) {
    say("that works only on the daemon's machine; use `cubby forward`, or give the daemon an ingress domain");
  }
  return 0;
}

int unshare_command(const Arguments& arguments) {
  call("DELETE", share_target(arguments));
  if (arguments.has("--json")) print_json({{"port", parse_port(arguments.get("PORT"))}, {"shared", false}});
  return 0;
}

}  // namespace cubby::cli
