// What a recording holds: all that has reached a sandbox from outside, and what came of it, in order.
//
// A recording is a tree. Entry N is the file with N as its name, and its bulk is in the files N.0 to N.2.
// These structs are a stored format; see docs/format.md.
#pragma once

#include "http/message.hpp"
#include "store/records.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::replay {

constexpr std::uint64_t kMaxEntries = 200'000;
constexpr std::size_t kParts = 3;
// The parts of a `start`, of an `end` and of an `exchange`.
constexpr std::size_t kSurroundings = 0;
constexpr std::size_t kInput = 0;
constexpr std::size_t kStdout = 1;
constexpr std::size_t kStderr = 2;
constexpr std::size_t kRequestBody = 0;
constexpr std::size_t kResponseBody = 1;

// How far a recording has come. The next job's key and clock follow from it.
struct Position {
  struct Launches {
    std::string service;
    std::uint64_t count = 0;
    static auto fields(auto& m) { return std::tie(m.service, m.count); }
  };

  std::uint64_t entries = 0;
  std::uint64_t steps = 0;
  std::uint64_t clock = 0;  // the latest that a step has seen
  std::uint64_t bytes = 0;
  std::vector<Launches> launches;
  bool has_gaps = false;  // a limit has kept something out
  static auto fields(auto& m) {
    return std::tie(m.entries, m.steps, m.clock, m.bytes, m.launches, m.has_gaps);
  }

  // As a checkpoint has it.
  std::string text() const;
  static Position parse(std::string_view text);
};

// A command, as the guest was given it.
struct Step {
  wire::Start start;
  bool had_company = false;
  static auto fields(auto& m) { return std::tie(m.start, m.had_company); }
};

struct Digest {
  std::uint64_t size = 0;
  store::Hash hash;
  static auto fields(auto& m) { return std::tie(m.size, m.hash); }
  bool operator==(const Digest&) const = default;
};

struct Outcome {
  store::JobStatus status = store::JobStatus::exited;
  std::uint32_t exit_code = 0;
  std::uint64_t duration_us = 0;
  Digest out;
  Digest err;
  std::vector<std::string> denied;  // the targets that the gateway refused
  bool was_parallel = false;
  bool was_refused = false;  // it never began
  bool had_end_of_input = false;
  // What happened to it at a moment that cannot be repeated, such as "it was killed".
  std::string disturbance;
  static auto fields(auto& m) {
    return std::tie(m.status, m.exit_code, m.duration_us, m.out, m.err, m.denied, m.was_parallel,
                    m.was_refused, m.had_end_of_input, m.disturbance);
  }
};

struct Exchange {
  enum class Ending : std::uint8_t {
    whole = 0,
    broken = 1,       // the connection ended first
    abandoned = 2,    // the step ended first
    unreachable = 3,  // there was no request: the server could not be reached, or was not trusted
    opaque = 4,       // there was no request: the connection carried something else than HTTP/1
    too_large = 5,    // a body did not fit
  };

  std::string origin;  // HOST:PORT
  bool is_secure = false;
  Ending ending = Ending::whole;
  std::string request;  // the heads, as text
  std::string response;
  Digest sent;  // the request's body
  std::uint64_t wait_us = 0;
  std::uint64_t duration_us = 0;
  Errc failure = Errc::unavailable;
  std::string reason;
  static auto fields(auto& m) {
    return std::tie(m.origin, m.is_secure, m.ending, m.request, m.response, m.sent, m.wait_us, m.duration_us,
                    m.failure, m.reason);
  }
};

struct Entry {
  enum class Kind : std::uint8_t {
    start = 0,
    end = 1,
    edit = 2,  // `names` are paths that were changed from outside
    exchange = 3,
    boot = 4,     // every process has ended, and the sandbox has started again
    kill = 5,     // `names` has a job, whose remaining processes were ended
    launch = 6,   // `names` has a service
    restart = 7,  // the same, which was asked to start again
    loss = 8,     // a step has outlived the daemon, which kept its input
  };

  Kind kind = Kind::start;
  std::uint64_t time_us = 0;  // since 1970, when it began
  std::uint64_t step = 0;     // its own number, from 1, or that of the last to start
  std::vector<std::string> names;
  Step command;
  Outcome outcome;
  Exchange exchange;
  // The files after an `end` or an `edit`. A checkpoint has the same tree.
  bool has_tree = false;
  store::Hash tree;
  static auto fields(auto& m) {
    return std::tie(m.kind, m.time_us, m.step, m.names, m.command, m.outcome, m.exchange, m.has_tree, m.tree);
  }
};

std::string file_name(std::uint64_t entry, std::optional<std::size_t> part = std::nullopt);
// Throws if it is malformed.
http::Head parse_head(std::string text, http::Kind kind);
std::string url_of(const Exchange& exchange, const http::Head& request);

}  // namespace cubby::replay
