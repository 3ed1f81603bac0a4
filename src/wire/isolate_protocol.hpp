// How the guest has cubby-isolate run a command. The two are always of one build.
//
// The guest starts it in its own directory, as its root, with a packet socket as stdin. Each packet there is
// one command, and has the descriptors of IsolateFd. Commands take turns.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace cubby::wire {

// In that directory, beside the libraries.
constexpr const char* kIsolateLoader = "loader";
constexpr const char* kIsolateProgram = "cubby-isolate";

// A file of the sandbox, with its memory limit in bytes.
constexpr const char* kIsolateLimit = "/run/cubby/memory-limit";

enum IsolateFd : std::uint8_t {
  kIsolateIn,
  kIsolateOut,
  kIsolateErr,
  kIsolateOrder,      // a file that holds an IsolateOrder
  kIsolateRoot,       // the sandbox's
  kIsolateDirectory,  // the command's
  kIsolateVerdicts,   // a pipe, for IsolateVerdict bytes
  kIsolateLifeline,   // a pipe. When that closes, the command is to stop.
  kIsolateFdCount
};

struct IsolateOrder {
  std::vector<std::string> argv;
  std::vector<std::string> env;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> groups;
  static auto fields(auto& m) { return std::tie(m.argv, m.env, m.uid, m.gid, m.groups); }
};

struct IsolateResult {
  std::uint8_t exit_code = 0;
  std::uint64_t cpu_us = 0;
  std::uint64_t peak_memory = 0;  // of the isolate, since it started
  static auto fields(auto& m) { return std::tie(m.exit_code, m.cpu_us, m.peak_memory); }
};

enum class IsolateVerdict : char {
  begun = 'b',
  ended = 'e',  // an IsolateResult follows
  out_of_memory = 'm',
};

}  // namespace cubby::wire
