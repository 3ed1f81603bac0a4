// Connects a client to a job until one of them is done: input one way, output and the result the other.
#pragma once

#include <functional>

#include "api/native/api.hpp"
#include "api/native/request_body.hpp"

namespace cubby::api {

struct Relay {
  engine::SandboxPtr sandbox;
  std::shared_ptr<sandbox::Job> job;
  std::unique_ptr<sandbox::OutputReader> output;
  std::optional<std::string> input;  // instead of the body's frames
  bool owns_input = false;           // the job's input ends when the client's does
  bool ignores_input = false;
  std::function<void()> before_result;
  bool client_done = false;
};

bool accepts_frames(const Call& call);
// Answers with frames if the client accepts them, and otherwise with one JSON object at the end.
Task<> relay_job(Call& call, RequestBody& body, Relay& relay);

}  // namespace cubby::api
