// What the catalog holds.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/units.hpp"
#include "store/hash.hpp"

namespace cubby::store {

// Each argument followed by a zero byte.
std::string pack_command(const std::vector<std::string>& argv);
std::vector<std::string> unpack_command(std::string_view packed);

// A sandbox's live files: a directory of what it has written, on the layers of a tree.
struct SandboxFiles {
  std::string directory;
  Hash base;
  // What they were when it stopped, if that differs from its head in something that makes no checkpoint.
  Hash seen;
  // The processes that belong with them, while no machine runs on them.
  Hash memory;
  bool is_asleep = false;  // so nothing but a demand is to start it
};

struct SandboxRecord {
  std::string id;
  std::string owner;
  std::string name;
  WallTime created;
  std::string settings;
  SandboxFiles files;
  std::string head;  // the checkpoint that the live files went on from
};

// An export holds these as they are, so fields are only added at the end.
struct Checkpoint {
  enum class Kind : std::uint8_t {
    create = 0,
    fork = 1,
    manual = 2,
    command = 3,     // one has ended
    progress = 4,    // one is running
    files = 5,       // a file operation
    background = 6,  // no job is running but services, one of which `command` then names
    restore = 7,
    apply = 8,
    sync = 9,
  };

  std::string id;
  std::string sandbox;
  std::string parent;
  // What undo goes back to. It is not the parent after a restore, or after a command that had checkpoints on
  // its way.
  std::string previous;
  Kind kind = Kind::manual;
  std::string label;
  std::uint64_t created_ms = 0;
  Hash tree;
  bool is_thinned = false;
  std::string image;    // its fingerprint, if the tree has anything in it
  std::string command;  // packed
  std::string job;      // that ran the command
  std::uint32_t exit_code = 0;
  std::string jobs;  // all that ran since the parent, each followed by a space
  // What differs from `previous`, the size of those files, and what the store gained.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t stored = 0;
  // For apply and sync: a folder of the host, and the tree that it now has in common with the sandbox. A
  // creation has that tree if it has more than the folder.
  std::string folder;
  Hash shared;
  bool had_company = false;  // other processes were running
  Hash state;                // the documents of the sandbox's space
  // A job's key: on a `progress` that claims it, with a digest of the command, and on the job's `command`.
  std::string key;
  std::string request;
  Hash memory;  // of the same instant
  // All that led to it, if the sandbox is recorded, and the replay::Position at its end.
  Hash recording;
  std::string position;

  static auto fields(auto& m) {
    return std::tie(m.id, m.sandbox, m.parent, m.previous, m.kind, m.label, m.created_ms, m.tree,
                    m.is_thinned, m.image, m.command, m.job, m.exit_code, m.jobs, m.files, m.bytes, m.stored,
                    m.folder, m.shared, m.had_company, m.state, m.key, m.request, m.memory, m.recording,
                    m.position);
  }
  WallTime created() const { return WallTime(Millis(created_ms)); }
  std::array<Hash, 5> trees() const { return {tree, shared, state, memory, recording}; }
  bool is_automatic() const { return kind >= Kind::command && kind <= Kind::restore; }
};

// These names are stored, and are in the API.
std::string_view to_string(Checkpoint::Kind kind);

enum class JobStatus : std::uint8_t { running, exited, signaled, timed_out, out_of_memory, interrupted };

// These names are stored, and are in the API.
std::string_view to_string(JobStatus status);

// Something that the gateway refused, or could not reach. A stored format.
struct Denial {
  std::string target;  // HOST or HOST:PORT
  std::string reason;
  std::string remedy;  // "allow" or "allow_private", if such a rule would do
  bool was_allowed = false;
  static auto fields(auto& m) { return std::tie(m.target, m.reason, m.remedy, m.was_allowed); }
};

struct JobRecord {
  std::string id;
  std::string sandbox;
  std::uint64_t number = 0;
  std::vector<std::string> command;
  std::string user;
  std::string directory;
  bool terminal = false;
  WallTime started;
  std::string service;  // of which it is a run
  std::string key;
  std::string before;  // with a key: the last checkpoint in which that is free

  JobStatus status = JobStatus::running;
  int exit_code = 0;
  std::string reason;  // why Cubby ended it
  std::uint64_t duration_us = 0;
  std::uint64_t cpu_us = 0;
  std::uint64_t peak_memory = 0;
  std::uint64_t output_bytes = 0;
  std::uint64_t log_bytes = 0;
  std::vector<Denial> denials;
};

struct ImageRecord {
  std::string id;
  std::string owner;
  std::string name;
  std::string digest;  // of what its registry has under that name, if it was pulled
  Hash tree;
  std::string config;  // JSON: the member of that name in an OCI image's document
  std::string user;    // whom its commands run as
  std::uint64_t size = 0;
  WallTime created;
  std::vector<std::string> steps;  // the keys of those that led to it, in order
};

// The tree that a layer, an instruction or an install led to. Its key is a hash of all that went into it.
struct StepRecord {
  std::string owner;
  std::string key;
  Hash tree;
  std::string basis;  // for an install: its image's tree, or the host image's fingerprint
};

struct SpaceRecord {
  std::string owner;
  std::string name;
  Hash tree;
  std::uint64_t floor = 0;  // no document that is gone had a higher version
};

struct VolumeRecord {
  std::string id;
  std::string owner;
  std::string name;
  WallTime created;
};

// Files and settings that sandboxes can start from.
struct TemplateRecord {
  std::string owner;
  std::string name;
  std::string tag;
  std::string build;  // the same for every tag of one result
  Hash tree;
  std::string settings;
  // Shell lines: one that runs whenever such a sandbox starts, and one that succeeds once it is ready.
  std::string start;
  std::string ready;
  std::string source;  // for a snapshot, its sandbox
  WallTime created;
  Hash memory;
};

// Ready copies of a checkpoint.
struct PoolRecord {
  std::string owner;
  std::string name;
  std::string source;  // the name of that sandbox
  std::string checkpoint;
  Hash memory;
  std::string settings;
  std::uint64_t size = 0;
  WallTime created;
};

struct SecretRecord {
  std::string owner;
  std::string name;
  std::vector<std::string> hosts;  // with none, only a sandbox's header rules can send it anywhere
  std::string sealed;
  WallTime updated;
  WallTime created;
  std::uint64_t version = 1;
  std::string note;  // of the API that made it
};

struct KeyRecord {
  std::string name;
  std::string digest;  // of its token
  bool is_admin = false;
  std::optional<std::uint64_t> max_sandboxes;
  std::optional<std::uint64_t> max_memory;
  std::vector<std::string> ceiling;  // rules
  WallTime created;
  // It works only with E2B's API, and what it makes there belongs to the machine's own user.
  bool is_local = false;

  bool is_revoked() const { return digest.empty(); }
};

struct ShareRecord {
  std::string sandbox;
  std::uint16_t port = 0;
  std::string digest;  // of its token
  std::optional<WallTime> expiry;

  bool is_public() const { return digest.empty(); }
  bool operator==(const ShareRecord&) const = default;
};

}  // namespace cubby::store
