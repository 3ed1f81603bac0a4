// What a command has written, as far as it is needed to compare two runs.
#pragma once

#include "replay/entry.hpp"

namespace cubby::replay {

class Digester {
 public:
  void add(std::string_view data);
  // Call it once.
  Digest finish() { return {.size = size_, .hash = hasher_.finish()}; }

 private:
  store::Hasher hasher_;
  std::uint64_t size_ = 0;
};

class Transcript {
 public:
  // Of each stream. Beyond it, a difference is found but cannot be shown.
  static constexpr std::size_t kKept = 1_MiB;

  void add(wire::StreamId stream, std::string_view data);
  // Call it once, for a job that has ended.
  Outcome finish(const store::JobRecord& job, const std::optional<wire::Exit>& exit);

  std::string out;
  std::string err;

 private:
  Digester out_;
  Digester err_;
};

}  // namespace cubby::replay
