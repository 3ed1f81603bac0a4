// Requests, from JSON into the engine's types. The caller checks for unknown fields.
#pragma once

#include "api/native/api.hpp"
#include "api/native/request_body.hpp"
#include "engine/engine.hpp"

namespace cubby::api {

struct JobRequest {
  sandbox::Command command;
  std::optional<std::string> input;  // all of it, when it is given in the JSON
  bool detach = false;
};

std::optional<engine::Copy> read_copy(JsonInput& json, RequestBody& body);
// It pulls the image if the owner lacks it.
Task<engine::NewSandbox> read_new_sandbox(JsonInput& json, RequestBody& body, const Call& call);
// The members `limits`, `isolation`, `network`, `mounts` and `path`.
void read_surroundings(JsonInput& json, const Call& call, sandbox::Settings& settings);
// The member `image`, pulled if need be. Null for the host image.
Task<build::ImagePtr> read_image(JsonInput& json, const Call& call);
sandbox::NetworkSettings read_network(JsonInput& json, const Call& call);
// From `record`, `deterministic` and `seed`. Null if none of them is given.
std::shared_ptr<const sandbox::Recording> read_recording(JsonInput& json);

sandbox::Service read_service(JsonInput& json);
// Nothing, or none, if the member is missing.
std::optional<Millis> read_duration(JsonInput& json, const std::string& key);
// The caller checks the command, which may be empty.
JobRequest read_job_request(JsonInput& json, const RequestBody& body);
struct RunRequest {
  JobRequest job;
  engine::NewSandbox sandbox;
};
// A command with a throwaway sandbox for it. It checks for unknown fields itself.
Task<RunRequest> read_run_request(JsonInput& json, RequestBody& body, const Call& call);
// Empty if the member `label` is missing.
std::string read_label(JsonInput& json);
// From `name`, and perhaps `count`.
std::vector<std::string> read_fork_names(JsonInput& json);
wire::WindowSize read_window(JsonInput json);

}  // namespace cubby::api
