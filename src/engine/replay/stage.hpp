// One sandbox's part in a replay: its script, and the fork that performs it.
#pragma once

#include "engine/replay/replay.hpp"
#include "replay/playback.hpp"

namespace cubby::engine {

constexpr const char* kUnrecordedCause = "unrecorded_request";
constexpr const char* kUnrecordedExplanation =
    "it asked the network for something that the recorded run did not, so what led to that request differs";

// Throws unless it is recorded.
void require_recording(const Sandbox& sandbox);

class Stage {
 public:
  using Item = replay::Script::Item;

  Stage(Engine& engine, SandboxPtr original, Ignored ignored, ReplayReport& report);

  // Reads the recording from that checkpoint to the present, and returns the checkpoint's id.
  Task<std::string> prepare(std::optional<std::string> from);
  const std::vector<Item>& items() const { return script_->items(); }
  replay::Playback& playback() const { return *playback_; }
  // Empty unless it is a service of an environment.
  const std::string& service() const { return service_; }
  // For the fork's settings, and then the fork itself.
  void adjust(sandbox::Settings& settings) const;
  void set_fork(SandboxPtr fork) { fork_ = std::move(fork); }

  // `is_under_way` if a step has begun, on any stage. An `end` gives a result if it was compared, with no
  // discrepancies if it was the same.
  Task<std::optional<Divergence>> perform(const Item& item, bool is_under_way);
  void kill_steps() const;
  // Ends the steps that still run.
  Task<> close();

 private:
  struct Step {
    const Item* start = nullptr;
    const Item* end = nullptr;
    bool overlaps = false;  // other entries than its own come before its end
    std::unique_ptr<Runner> runner;
    std::shared_ptr<sandbox::Job> job;
    std::string refusal;

    bool is_compared() const { return end != nullptr && end->entry.outcome.disturbance.empty(); }
  };

  void pair_up();
  // The steps that run now, and will be compared; or else those that will not.
  bool has_running(bool is_compared) const;
  void warn(const Step& step, std::string_view text) const;
  Task<> begin(Step& step);
  Task<> give_input(sandbox::Job& job, const Item& end) const;
  Task<> set_surroundings(const Item& start);
  Task<> await_services();
  Task<std::optional<Divergence>> conclude(Step& step);
  Task<> take_files(const replay::Entry& entry, std::vector<std::string> paths);
  void explain(const Step& step, const Run& run, Divergence& divergence) const;

  Engine& engine_;
  SandboxPtr original_;
  std::string service_;
  Ignored ignored_;
  ReplayReport& report_;
  std::shared_ptr<const replay::Script> script_;
  std::shared_ptr<replay::Playback> playback_;
  std::map<store::Hash, store::Pin> trees_;  // of its checkpoints; an entry may name any tree at all
  std::map<std::uint64_t, Step> steps_;
  bool has_other_image_ = false;

  SandboxPtr fork_;
  std::string surroundings_;
  bool has_booted_ = false;

  std::uint64_t last_time_us_ = 0;
};

}  // namespace cubby::engine
