// What an export says of its sandbox. These structs are a stored format; see docs/format.md.
#pragma once

#include "store/records.hpp"

namespace cubby::snapshot {

struct ExportedJob {
  std::string id;
  std::string command;  // packed
  std::string user;
  std::string directory;
  bool terminal = false;
  std::uint64_t started_ms = 0;
  store::JobStatus status = store::JobStatus::interrupted;
  std::uint8_t exit_code = 0;
  std::string reason;
  std::uint64_t duration_us = 0;
  std::uint64_t cpu_us = 0;
  std::uint64_t peak_memory = 0;
  std::uint64_t output_bytes = 0;
  std::string key;
  std::string before;
  static auto fields(auto& m) {
    return std::tie(m.id, m.command, m.user, m.directory, m.terminal, m.started_ms, m.status, m.exit_code,
                    m.reason, m.duration_us, m.cpu_us, m.peak_memory, m.output_bytes, m.key, m.before);
  }
};

struct Manifest {
  std::string name;
  std::string settings;  // as the catalog keeps them
  std::string head;
  std::vector<store::Checkpoint> history;  // oldest first
  std::vector<ExportedJob> journal;
  // By which the home that wrote it knows that the memory in it is its own.
  std::string seal;
  static auto fields(auto& m) { return std::tie(m.name, m.settings, m.head, m.history, m.journal, m.seal); }

  std::vector<store::Hash> trees() const;
};

// The bytes may be hostile. All but the name, the labels and the settings is checked.
Manifest read_manifest(const std::string& bytes);

}  // namespace cubby::snapshot
