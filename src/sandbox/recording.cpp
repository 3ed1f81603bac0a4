#include "sandbox/recording.hpp"

#include <cmath>

#include "base/fs.hpp"

namespace cubby::sandbox {
namespace {

constexpr std::uint64_t kSecond = 1'000'000'000;
// 2030-01-01. It is later than the files of any image, and than the start of any certificate.
constexpr std::uint64_t kEpoch = 1'893'456'000 * kSecond;
// A job starts on a multiple of this, so small differences in one do not reach the next.
constexpr std::uint64_t kStride = 10 * kSecond;
constexpr std::uint64_t kLatest = 2 * kEpoch;

store::Hash derive(const Recording& recording, std::string_view purpose) {
  return store::Hash::of(fmt::format("{} {} {}", recording.seed.value_or(0), recording.hostname, purpose));
}

}  // namespace

std::shared_ptr<const Recording> begin_recording(const Settings& settings, const std::string& name) {
  Recording recording = *settings.recording;
  recording.hostname =
      recording.seed && !settings.is_member() ? fmt::format("cubby-{}", *recording.seed) : base_name(name);
  if (recording.epoch == 0) {
    recording.epoch = kEpoch;
    recording.since = static_cast<std::uint64_t>(
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
  }
  return std::make_shared<const Recording>(std::move(recording));
}

void record_anew(Settings& settings, std::optional<std::uint64_t> seed) {
  Recording recording{.seed = seed};
  // The files have their times by that clock.
  if (settings.recording)
    std::tie(recording.epoch, recording.since) =
        std::tie(settings.recording->epoch, settings.recording->since);
  settings.recording = std::make_shared<const Recording>(std::move(recording));
}

void check_recording(const Settings& settings) {
  const Recording& recording = *settings.recording;
  if (recording.seed.value_or(0) > kMaxSeed)
    fail(Errc::invalid_argument, "the seed must be from 0 to {}", kMaxSeed);
  if (!recording.hostname.empty()) check_name(recording.hostname);
  if (std::max(recording.epoch, recording.since) > kLatest)
    fail(Errc::invalid_argument, "the recording's times are out of range");
  if (!settings.history && !settings.throwaway && !recording.is_replay)
    fail(Errc::invalid_argument, "a recording is kept in the history, so it cannot be had with --no-history");
#ifndef __x86_64__
  if (settings.is_deterministic())
    fail(Errc::unsupported, "deterministic sandboxes need an x86-64 host; --record works on any");
#endif
}

std::string seeded_machine_id(const Settings& settings) {
  if (!settings.recording || !settings.recording->seed) return "";
  return derive(*settings.recording, "machine").hex().substr(0, 32);
}

std::string determinism_warning(const Settings& settings) {
  if (!settings.recording || !settings.recording->seed || settings.is_deterministic()) return "";
  return fmt::format(
      "the {} tier records and replays, but fixes only the environment and the host name: not the clock, "
      "randomness, process ids, addresses or what files say of themselves",
      to_string(settings.tier()));
}

wire::Determinism terms_for(const Settings& settings, const replay::Position& position,
                            std::string_view place) {
  if (!settings.is_deterministic()) return {};
  const Recording& recording = *settings.recording;
  const std::uint64_t last = std::min(position.clock, kLatest);
  wire::Determinism terms{.is_on = true,
                          .seed = derive(recording, "boot").number(),
                          .key = derive(recording, place).number(),
                          .epoch = recording.epoch,
                          .clock = std::max(recording.epoch, last - last % kStride + kStride),
                          .since = recording.since,
                          .cpus = static_cast<std::uint16_t>(std::ceil(settings.limits.cpus.value_or(1)))};
  for (const isolation::Mount& mount : settings.all_mounts()) terms.shared.push_back(mount.guest);
  return terms;
}

// A replay needs only the same names to resolve, and the same files to be there.
std::string describe_surroundings(const Settings& settings, const gateway::Policy& policy) {
  Settings surroundings{.services = settings.services};
  for (const gateway::Policy::Permit& permit : policy.permits) {
    if (!permit.origin.starts_with('@')) surroundings.network.rules.push_back(permit.rule);
  }
  for (const auto& [name, preset] : settings.network.presets)
    surroundings.network.presets[name] = {.rules = preset.rules, .files = preset.files};
  return to_stored(surroundings);
}

Settings read_surroundings(const std::string& text) {
  try {
    Settings given = from_stored(text);
    Settings surroundings{.services = std::move(given.services)};
    // A peer is the one thing that a replay can dial.
    const auto without_peers = [](std::vector<gateway::Rule> rules) {
      std::erase_if(rules,
                    [](const gateway::Rule& rule) { return rule.kind() == gateway::Rule::Kind::peer; });
      return rules;
    };
    surroundings.network.rules = without_peers(std::move(given.network.rules));
    for (auto& [name, preset] : given.network.presets)
      surroundings.network.presets[name] = {.rules = without_peers(std::move(preset.rules)),
                                            .files = std::move(preset.files)};
    return surroundings;
  } catch (const std::exception& error) {
    fail(Errc::damaged, "the recording is damaged: in a step's surroundings, {}", error.what());
  }
}

}  // namespace cubby::sandbox
