// From options to the API's requests.
#pragma once

#include "cli/commands.hpp"
#include "cli/connection.hpp"
#include "cli/output.hpp"
#include "cli/project.hpp"

namespace cubby::cli {

inline constexpr std::array kTiers{"container", "gvisor", "microvm", "isolate"};

// One name's failure does not spare the others. Returns the exit code.
int for_each_name(const Arguments& arguments, const char* option,
                  const std::function<Json(const std::string&)>& act);

Millis::rep positive_duration(const std::string& value);
void add_environment(Json& request, const Arguments& arguments);
std::optional<std::string> tier_option(const Arguments& arguments);
void add_ttl(Json& request, const Arguments& arguments);
// From --deterministic, --seed and --record.
void add_recording(Json& request, const Arguments& arguments);
Json checkpoint_request(const Arguments& arguments);
// `source` is NAME or NAME@REF.
Json fork_request(const Arguments& arguments, const std::string& source);
// The tier too.
void add_limits(Json& request, const Arguments& arguments);
// From --allow, --allow-private, --route and --secret, for a sandbox on one of these images.
Json network_request(const Arguments& arguments, const std::vector<std::string>& images);
// Throws for the mistakes in a new sandbox's options that show at a glance.
void check_sandbox_options(const Arguments& arguments);
// From the options that make a sandbox, variables included. It pulls the image and installs the dependencies.
Json sandbox_request(const Arguments& arguments);
// From the options that run a command, but for variables and stdin.
Json job_request(const Arguments& arguments, const std::vector<std::string>& command, bool has_terminal);

struct CopyOwner {
  std::string user;  // or else the image's
  std::string image = "host";
  std::string near;  // KIND/NAME: in a fleet, the copy is wanted on the node that has this
};
// Names the project in `request`. True if the daemon lacks it, and it must be uploaded after the request.
bool offer_project(const ProjectListing& listing, const CopyOwner& owner, Json& request);
void upload_project(const Project& project, Connection& connection);
// Uploads --copy's project if the request for a `sandbox` promises one.
void send_project(const Arguments& arguments, const Json& sandbox, Connection& connection);
// The same, in a request of its own. `sandbox` then names it by its key.
void store_project(const Arguments& arguments, Json& sandbox);
// `more` has further members of the request.
Json create_sandbox(const Arguments& arguments, const Json& more);

}  // namespace cubby::cli
