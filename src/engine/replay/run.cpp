#include "engine/replay/run.hpp"

#include <algorithm>

#include "base/fs.hpp"
#include "base/text.hpp"

namespace cubby::engine {
namespace {

using snapshot::File;

constexpr std::size_t kMaxFiles = 20;
constexpr std::size_t kMaxShownFile = 4_MiB;

// Of the line that has the byte at `at`, the part around that.
std::string excerpt(std::string_view text, std::size_t at) {
  constexpr std::size_t kBefore = 80;
  constexpr std::size_t kLength = 200;
  if (at >= text.size() && (text.empty() || text.ends_with('\n'))) return "(nothing more)";
  const std::size_t line = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
  std::size_t start = std::max(line, at - std::min(at, kBefore));
  while (start < at && (static_cast<unsigned char>(text[start]) & 0xC0U) == 0x80U)
    ++start;  // in mid-character
  const std::string_view rest = text.substr(start, text.find('\n', at) - start);
  return fmt::format("{}{}{}", start > line ? "..." : "", printable(rest.substr(0, kLength)),
                     rest.size() > kLength ? "..." : "");
}

void show_first_difference(std::string_view expected, std::string_view found, Discrepancy& shown) {
  const auto* const place = std::ranges::mismatch(expected, found).in1;
  const auto at = static_cast<std::size_t>(place - expected.begin());
  shown.line = static_cast<std::uint64_t>(std::count(expected.begin(), place, '\n')) + 1;
  shown.expected = excerpt(expected, at);
  shown.found = excerpt(found, at);
  if (shown.expected == shown.found)
    (expected.size() == at ? shown.expected : shown.found) += " (no line break)";
}

std::string describe(const replay::Outcome& outcome) {
  const std::string_view status = outcome.status == store::JobStatus::exited ? "" : to_string(outcome.status);
  return fmt::format("exit code {}{}{}", outcome.exit_code, status.empty() ? "" : ", ", status);
}

Discrepancy compare_output(const char* aspect, const std::string& expected, replay::Digest whole_expected,
                           const std::string& found, replay::Digest whole_found) {
  const auto describe = [](replay::Digest whole) {
    return fmt::format("{}, with the SHA-256 {}", count_of(whole.size, "byte"),
                       whole.hash.hex().substr(0, 12));
  };
  Discrepancy shown{.aspect = aspect, .expected = describe(whole_expected), .found = describe(whole_found)};
  if (expected != found) show_first_difference(expected, found, shown);
  return shown;
}

std::string describe(const File* file) {
  if (file == nullptr) return "(no such file)";
  const store::Entry& entry = file->entry;
  if (entry.is_symlink()) return "a link to " + printable(entry.text.substr(0, 200));
  const std::string kind = entry.is_directory() ? "a directory" : "a special file";
  return fmt::format("{}, mode {:o}, owner {}:{}",
                     entry.is_file() ? "a file of " + count_of(entry.size, "byte") : kind,
                     entry.mode & 07777U, entry.uid, entry.gid);
}

bool differs_only_in_time(const snapshot::Difference& difference) {
  if (difference.before == nullptr || difference.after == nullptr) return false;
  File after = *difference.after;
  after.entry.modified_s = difference.before->entry.modified_s;
  after.entry.modified_ns = difference.before->entry.modified_ns;
  return snapshot::is_same(difference.from, *difference.before, difference.to, after);
}

Discrepancy compare_file(const snapshot::Difference& difference) {
  Discrepancy shown{.aspect = "file",
                    .path = difference.path,
                    .expected = describe(difference.before),
                    .found = describe(difference.after)};
  const auto can_show = [](const File* file) {
    return file != nullptr && file->entry.is_file() && file->entry.size <= kMaxShownFile;
  };
  if (can_show(difference.before) && can_show(difference.after)) {
    const std::string expected = difference.from.read_whole(*difference.before, kMaxShownFile);
    const std::string found = difference.to.read_whole(*difference.after, kMaxShownFile);
    if (expected != found && (expected + found).find('\0') == std::string::npos)
      show_first_difference(expected, found, shown);
  }
  if (shown.expected == shown.found) shown.found += ", with other contents";
  return shown;
}

}  // namespace

Task<> Runner::start(sandbox::Command command, Feed feed) {
  Sandbox::StartedJob started = co_await sandbox_->start_job(std::move(command));
  job_ = started.job;
  feed_ = std::move(feed);
  tasks_.spawn("reading a command's output", listen(std::move(started.output)));
  if (feed_) tasks_.spawn("giving a command its input", feed_(*job_));
}

Task<> Runner::listen(std::unique_ptr<sandbox::OutputReader> output) {
  for (auto pieces = co_await output->next(); !pieces.empty(); pieces = co_await output->next()) {
    for (const sandbox::OutputPiece& piece : pieces) transcript_.add(piece.stream, piece.data);
  }
}

void Runner::kill() const {
  if (job_ && job_->running()) job_->task()->send(wire::Kill{});
}

Task<Run> Runner::finish() {
  co_await job_->finished();
  co_await tasks_.join();
  Run run{.outcome = transcript_.finish(job_->record(), job_->task()->exit())};
  run.out = std::move(transcript_.out);
  run.err = std::move(transcript_.err);
  co_return run;
}

Task<Discrepancies> compare(sandbox::Vault& vault, image::Ground ground, const Run& expected,
                            const Run& found, Scope scope) {
  Discrepancies all;
  const replay::Outcome& then = expected.outcome;
  const replay::Outcome& now = found.outcome;
  if (then.status != now.status || then.exit_code != now.exit_code)
    all.listed.push_back({.aspect = "status", .expected = describe(then), .found = describe(now)});
  if (then.out != now.out && !scope.ignored.output)
    all.listed.push_back(compare_output("stdout", expected.out, then.out, found.out, now.out));
  if (then.err != now.err && !scope.ignored.output)
    all.listed.push_back(compare_output("stderr", expected.err, then.err, found.err, now.err));
  if (!expected.files || !found.files) co_return all;

  const std::size_t room = all.listed.size() + kMaxFiles;
  const auto visit = [&](const snapshot::Difference& difference) {
    const auto covers = [path = normal_path(difference.path)](const std::string& ignored) {
      return is_within(path, ignored);
    };
    if (std::ranges::any_of(scope.ignored.paths, covers) || differs_only_in_time(difference)) return;
    if (all.listed.size() < room) return all.listed.push_back(compare_file(difference));
    ++all.more_files;
  };
  const auto list = [&, from = expected.files->hash(),
                     to = found.files->hash()](const snapshot::Backdrop& backdrop) {
    snapshot::diff(backdrop, from, to, scope.top, visit);
  };
  co_await vault.read(ground, list);
  co_return all;
}

}  // namespace cubby::engine
