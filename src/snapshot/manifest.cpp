#include "snapshot/manifest.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "wire/codec.hpp"

namespace cubby::snapshot {
namespace {

using store::Checkpoint;

constexpr std::uint64_t kYear3000 = 32'503'680'000'000;

void require(bool holds, std::string_view what) {
  if (!holds) fail(Errc::invalid_argument, "{} is not valid", what);
}

bool is_id(const std::string& text) {
  return text.size() == 12 &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789") == std::string::npos;
}

void check_job(const ExportedJob& job) {
  require(is_id(job.id) && job.status > store::JobStatus::running &&
              job.status <= store::JobStatus::interrupted && job.started_ms < kYear3000 &&
              job.command.size() < 64_KiB && job.key.size() + job.before.size() < 1_KiB &&
              std::max({job.duration_us, job.cpu_us, job.peak_memory, job.output_bytes}) <= kMaxSize,
          "a job");
}

// A reference may only lead back, and only within the export.
void check_history(std::vector<Checkpoint>& history, const std::string& head) {
  std::set<std::string> earlier;
  for (Checkpoint& it : history) {
    if (!earlier.contains(it.parent)) it.parent.clear();
    if (!earlier.contains(it.previous)) it.previous.clear();
    // Or it could name a checkpoint that this home has for someone else.
    if (std::vector<std::string> command = store::unpack_command(it.command);
        it.kind == Checkpoint::Kind::restore && command.size() > 1 && !earlier.contains(command[1])) {
      command[1].clear();
      it.command = store::pack_command(command);
    }
    require(is_id(it.id) && earlier.insert(it.id).second && it.kind <= Checkpoint::Kind::sync &&
                it.created_ms < kYear3000 && it.exit_code <= UINT8_MAX && it.command.size() < 8_MiB &&
                it.jobs.size() < 64_KiB && it.position.size() < 64_KiB &&
                it.key.size() + it.request.size() < 1_KiB && (it.key.empty() || is_id(it.job)) &&
                std::max({it.files, it.bytes, it.stored}) <= kMaxSize &&
                (!it.is_thinned || (it.is_automatic() && it.id != head)),
            "a checkpoint");
  }
  require(earlier.contains(head) &&
              std::ranges::any_of(history,
                                  [](const Checkpoint& it) { return it.kind <= Checkpoint::Kind::fork; }),
          "the history");
}

}  // namespace

std::vector<store::Hash> Manifest::trees() const {
  std::set<store::Hash> all;
  for (const Checkpoint& checkpoint : history)
    all.insert(
        {checkpoint.tree, checkpoint.shared, checkpoint.state, checkpoint.memory, checkpoint.recording});
  return {all.begin(), all.end()};
}

Manifest read_manifest(const std::string& bytes) {
  try {
    auto manifest = wire::decode<Manifest>(bytes);
    check_history(manifest.history, manifest.head);
    std::ranges::for_each(manifest.journal, check_job);
    // It is parsed as JSON, which takes many times its size.
    require(manifest.settings.size() <= 8_MiB, "the size of the settings");
    return manifest;
  } catch (const Error& error) {
    fail(Errc::invalid_argument, "the export is damaged: in its manifest, {}", error.what());
  }
}

}  // namespace cubby::snapshot
