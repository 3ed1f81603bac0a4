// What the APIs have in common: a request that has been matched to a route.
#pragma once

#include "api/json_input.hpp"
#include "async/bridge.hpp"
#include "base/error.hpp"
#include "http/exchange.hpp"
#include "http/request.hpp"

namespace cubby::api {

constexpr const char* kJson = "application/json";

using Parameters = std::map<std::string, std::string>;

// `pattern` has {name} for a parameter.
std::optional<Parameters> match_path(std::string_view pattern, const std::vector<std::string>& path);
unsigned status_for(Errc code);

struct RoutedCall {
  http::Exchange& exchange;
  const http::Request& request;
  Parameters parameters;  // of the path

  Task<JsonInput> read_json() const;
  std::optional<std::string> query(const std::string& name) const;
  std::string required_query(const std::string& name) const;
  bool query_flag(const std::string& name) const;
  std::uint64_t query_number(const std::string& name, std::uint64_t fallback, std::uint64_t max) const;

  Task<> reply(unsigned status, std::string json) const;
  Task<> reply_done() const;
  // A streamed answer, which begins with its first part. An error before that gets its own response, and a
  // later one cuts the response short.
  Download download(const std::string& content_type) const;
  Task<> end_download(const std::string& content_type) const;
};

}  // namespace cubby::api
