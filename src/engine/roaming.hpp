// What the engine must know of things that are not on this node. Without a bucket there are none.
#pragma once

#include <algorithm>

#include "sandbox/sandbox.hpp"

namespace cubby::engine {

struct Environment;

// Of something that one node has at a time. A stored format.
struct Name {
  enum class Kind : std::uint8_t { sandbox = 0, environment = 1, volume = 2, space = 3 };

  Kind kind = Kind::sandbox;
  std::string owner;
  std::string name;

  static auto fields(auto& m) { return std::tie(m.kind, m.owner, m.name); }
  auto operator<=>(const Name&) const = default;
  // As in "sandbox dev".
  std::string text() const;
};

// These names are stored, and are in the API.
std::string_view to_string(Name::Kind kind);
Name::Kind parse_kind(std::string_view name);

// Where a sandbox is, and how much of it the bucket has.
struct Standing {
  std::string node;  // empty if none has it
  std::uint64_t epoch = 0;
  std::optional<WallTime> behind_since;
  std::string problem;

  // Only for one that is not on this node.
  bool is_away = false;
  std::string state;
  std::string checkpoint;
  std::uint64_t running_jobs = 0;
  std::optional<WallTime> expiry;
};

// An owner's things that are only in the bucket, or on other nodes. The sandboxes and environments have their
// records and settings, and are only for showing.
struct Absent {
  std::vector<std::shared_ptr<sandbox::Sandbox>> sandboxes;
  std::vector<std::shared_ptr<Environment>> environments;
  std::vector<store::VolumeRecord> volumes;
  std::vector<std::string> spaces;
};

// One listing of what is absent and what is here.
template <typename T, typename NameOf>
std::vector<T> sorted_together(std::vector<T> absent, const std::vector<T>& here, NameOf name_of) {
  absent.insert(absent.end(), here.begin(), here.end());
  std::ranges::sort(absent, {}, name_of);
  return absent;
}

class Roaming {
 public:
  // While it lives, that thing stays on this node.
  using Use = std::shared_ptr<void>;

  virtual ~Roaming() = default;

  // For something that is about to be made. Throws if the name is taken elsewhere.
  virtual Task<Use> reserve(Name /*name*/) { co_return nullptr; }
  // For a sandbox that is about to be made. Throws unless its owner's quota has room for it, beside those
  // that are elsewhere. While the result lives, it counts on every node.
  virtual Task<Use> admit(std::string /*owner*/, std::string /*id*/, isolation::Limits /*limits*/) {
    co_return nullptr;
  }
  virtual Task<Absent> absent(std::string /*owner*/, Name::Kind /*kind*/) { co_return Absent(); }
  // Nothing if it does not travel.
  virtual std::optional<Standing> standing(const sandbox::Sandbox& /*sandbox*/) { return std::nullopt; }
  // It is being removed, and may have written to its volumes since anyone looked.
  virtual void on_removal(const sandbox::Sandbox& /*sandbox*/) {}
  // Does elsewhere what has been done here.
  virtual Task<> revoke(std::string /*key*/, bool /*purges*/) { co_return; }
};

}  // namespace cubby::engine
