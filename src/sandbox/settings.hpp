// What a user asks for, and the checks that hold whichever API they asked through.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "image/documents.hpp"
#include "image/image.hpp"
#include "isolation/kind.hpp"
#include "isolation/limits.hpp"
#include "sandbox/network_settings.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::replay {
class Playback;
}

namespace cubby::sandbox {

constexpr const char* kWorkspace = "/workspace";
constexpr const char* kDefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

using Environment = std::map<std::string, std::string>;

// The folder that was copied in. Only the client gives these a meaning.
struct Project {
  std::string directory;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
};

struct Command {
  std::vector<std::string> argv;
  Environment env;
  std::string directory;  // these two are the sandbox's if they are empty
  std::string user;
  std::optional<wire::WindowSize> terminal;
  bool has_input = false;
  // Its input comes from one connection, and so ends if the daemon does.
  bool input_is_tied = false;
  std::string input_digest;  // if all of that came with the request
  std::optional<Millis> timeout;
  bool wants_changes = false;
  bool is_part_of_sync = false;
  bool may_sleep = false;  // it does not keep the sandbox awake
  std::string service;     // of which it is a run
  std::string key;         // with one, it runs at most once
  std::string remark;      // of the API that started it, for as long as it runs
  // In a replay: how the step began, whose variables and terms it gets exactly.
  std::shared_ptr<const wire::Start> original;
};

struct Service {
  std::string name;
  Command command;         // only its arguments, variables, directory and user
  std::uint16_t port = 0;  // if any: it is ready when this answers
  bool keeps_awake = false;
  // With a period it runs to its end, at that time and after every period from then.
  Millis every{};
  WallTime since;
};

// The OCI image that a sandbox started from. Its files are in the sandbox's own trees.
struct ImageUse {
  std::string name;
  image::Config config;
  std::string user;
};

struct VolumeUse {
  std::string id;
  std::string name;
  std::string guest;
};

// A sandbox that is lent for a time, which stands still while it is paused.
struct Lease {
  enum class Ending : std::uint8_t { remove = 0, freeze = 1, stop = 2 };  // stored

  WallTime end;
  Millis span{};  // what it gets when something resumes it
  Ending ending = Ending::remove;
  std::string note;  // of the API that lent it
};

// Of a sandbox that is recorded. Forks have the same, unless they start a recording of their own.
struct Recording {
  std::optional<std::uint64_t> seed;  // with one, the sandbox is deterministic
  // The engine fills in the next three.
  std::string hostname;
  std::uint64_t epoch = 0;
  std::uint64_t since = 0;  // as in wire::Determinism
  // It only repeats a recording, and has no network but the playback, which is not stored.
  bool is_replay = false;
  std::shared_ptr<replay::Playback> playback;
};

struct Settings {
  std::optional<ImageUse> image;       // or else the host image
  std::string directory = kWorkspace;  // where commands start
  Environment env;
  std::vector<std::string> path;  // goes in front of PATH
  std::vector<isolation::Mount> mounts;
  isolation::Limits limits;  // those that were asked for
  std::optional<Millis> ttl;
  bool throwaway = false;  // made for one command
  std::string machine_id;
  bool history = true;  // takes checkpoints by itself
  std::optional<Project> project;
  std::vector<VolumeUse> volumes;
  std::string space;                           // whose documents are in its checkpoints
  std::string default_user;                    // instead of the image's
  std::optional<isolation::Kind> isolation;    // the engine chooses, if the user does not
  std::string kernel;                          // a path of the host, for a microVM
  std::optional<Millis> idle;                  // after which it sleeps; zero for never
  std::string pool;                            // in which it waits to be claimed
  std::shared_ptr<const Recording> recording;  // null unless it is recorded

  // Only these can change.
  std::map<std::string, std::string> labels;
  std::optional<Lease> lease;
  bool is_paused = false;
  NetworkSettings network;
  std::vector<Service> services;
  bool is_serving = false;  // it has services, and nobody has stopped it

  image::Ground ground() const { return image ? image::Ground::bare : image::Ground::host; }
  isolation::Kind tier() const { return isolation.value_or(isolation::Kind::container); }
  // It is a service of an environment, and is called ENVIRONMENT/SERVICE.
  bool is_member() const { return !network.peers.environment.empty(); }
  // Whether its jobs are traced.
  bool is_deterministic() const {
    return recording && recording->seed && tier() == isolation::Kind::container;
  }
  std::string user() const;
  // With the volumes, which are in that directory.
  std::vector<isolation::Mount> all_mounts(const std::string& volumes_directory = "") const;
};

void check_name(const std::string& name);
void check_label(const std::string& label);
// Of a job, or of a document.
void check_key(const std::string& key);
void check_limits(const isolation::Limits& limits);
void check_command(const Command& command);
void check_changeable(const Settings& settings);
// Also gives the mounts' paths their one true form.
Settings checked(Settings settings);
// A path in the sandbox, made absolute: a relative one starts at /workspace.
std::string sandbox_path(const std::string& path);

Command with_defaults(const Settings& settings, Command command);
// The fixed variables, then the image's, then the network's, then the sandbox's, then the command's.
std::vector<std::string> environment_of(const Settings& settings, const Command& command,
                                        const Environment& of_network = {});

// The form in which the catalog keeps them.
std::string to_stored(const Settings& settings);
Settings from_stored(const std::string& text);

}  // namespace cubby::sandbox
