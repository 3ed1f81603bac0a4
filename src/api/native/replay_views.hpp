// What the APIs share of replays and repeats. Each result has a `summary`, which says the same to a reader.
#pragma once

#include "api/json_input.hpp"
#include "api/json_output.hpp"
#include "engine/replay/replay.hpp"

namespace cubby::api {

// The members `ignore` and `ignore_output`.
engine::Ignored read_ignored(JsonInput& json);

Json replay_view(const engine::ReplayReport& report);
Json repeat_view(const engine::RepeatReport& report);

// Blocks. Writes the exchanges as an HTTP Archive, version 1.2.
void write_har(const replay::Script& script, const Sink& sink);

}  // namespace cubby::api
