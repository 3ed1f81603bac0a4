// What follows from a sandbox's being recorded, or deterministic.
#pragma once

#include "gateway/policy.hpp"
#include "replay/entry.hpp"
#include "sandbox/settings.hpp"

namespace cubby::sandbox {

// JSON holds no larger number exactly.
constexpr std::uint64_t kMaxSeed = (std::uint64_t{1} << 53U) - 1;

// Completes what was asked for, for a sandbox of that name whose first files are all there.
std::shared_ptr<const Recording> begin_recording(const Settings& settings, const std::string& name);
// For a fork that is to start a recording of its own.
void record_anew(Settings& settings, std::optional<std::uint64_t> seed);
// Throws if the settings do not allow their recording.
void check_recording(const Settings& settings);
// Empty unless it has a seed.
std::string seeded_machine_id(const Settings& settings);
// What its owner must know, if it has a seed that its tier cannot honour.
std::string determinism_warning(const Settings& settings);

// For the task that starts next. `place` tells it from every other.
wire::Determinism terms_for(const Settings& settings, const replay::Position& position,
                            std::string_view place);

// The network and services of a step, as settings that hold no secret, and back.
std::string describe_surroundings(const Settings& settings, const gateway::Policy& policy);
Settings read_surroundings(const std::string& text);

}  // namespace cubby::sandbox
