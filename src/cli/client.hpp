// Calls to the API that fit in one JSON request and one JSON answer.
#pragma once

#include <string>
#include <string_view>

#include "base/fd.hpp"
#include "cli/connection.hpp"
#include "cli/output.hpp"

namespace cubby::cli {

// These throw the daemon's error. An answer with no body is null.
Json call(std::string_view method, std::string_view target);
Json call(std::string_view method, std::string_view target, const Json& body);
Json call_on(Fd socket, std::string_view method, std::string_view target, std::string_view body = "");

[[noreturn]] void throw_api_error(std::string_view body);

// A value for a request. JSON holds only UTF-8, so the first refuses other bytes, and the second encodes
// them.
std::string text(const std::string& value, std::string_view what = "the value");
Json bytes(const std::string& value);
// A field of an answer, which has a twin in base 64 if it is not UTF-8.
std::string exact_bytes(const Json& object, const std::string& key);

// The targets of a sandbox, of a job and of an environment.
std::string sandbox_target(const std::string& name);
std::string job_target(const std::string& sandbox, const std::string& job);
std::string environment_target(const std::string& name);

constexpr std::string_view kSharedKernel =
    "sandboxes share this machine's kernel, which is no boundary for other people's code; use --isolation "
    "gvisor, "
    "or put `default_isolation: gvisor` in config.yaml";

}  // namespace cubby::cli
