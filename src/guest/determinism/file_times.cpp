#include "guest/determinism/file_times.hpp"

#include <algorithm>
#include <array>

#include "base/fs.hpp"

namespace cubby::guest::determinism {
namespace {

constexpr std::size_t kMostHeld = 32;
constexpr std::size_t kMostChosen = 100'000;

bool set_time(int dir, const char* name, Nanos time) {
  const std::array times{to_timespec(time), to_timespec(time)};
  return ::utimensat(dir, name, times.data(), AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0;
}

bool is_real_since(Nanos time, Nanos since) {
  return time > since && time <= real_time(CLOCK_REALTIME);
}

// NOLINTNEXTLINE(misc-no-recursion): descriptors run out first
void stamp_tree(const wire::Determinism& terms, int dir, const std::string& name, const std::string& path) {
  const auto status = stat_at(dir, name);
  if (!status ||
      std::ranges::any_of(terms.shared, [&](const std::string& mount) { return is_within(path, mount); }))
    return;
  if (!S_ISDIR(status->st_mode)) {
    if (is_real_since(from_timespec(status->st_mtim), Nanos(terms.since)))
      set_time(dir, name.c_str(), Nanos(terms.clock));
    return;
  }
  const Fd inner(::openat(dir, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!inner || path == "/proc" || path == "/sys") return;
  for (const std::string& child : list_dir_if_exists(inner.get()))
    stamp_tree(terms, inner.get(), child, join_path(path, child));
}

}  // namespace

FileTimes::FileTimes(const wire::Determinism& terms, LogicalClock& clock)
    : clock_(clock), start_(terms.clock), real_since_(terms.since), real_start_(real_time(CLOCK_REALTIME)) {
  // Files' times move in ticks. After the next, what this job changes differs from all that came before.
  await_clock_tick(real_start_.count());
}

bool FileTimes::is_changed_by_job(Nanos time) const {
  return is_real_since(time, real_start_);
}

Nanos FileTimes::time_of(const struct stat& status, Home home, const std::function<Fd()>& open) {
  const Nanos time = from_timespec(status.st_mtim);
  const bool is_directory = S_ISDIR(status.st_mode);
  if (home == Home::shared) return time;
  if (home == Home::made_up || (!is_directory && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)))
    return start_;
  if (is_changed_by_job(time)) {
    const auto written = std::ranges::find(written_, id_of(status), &Written::id);
    if (written != written_.end()) return stamp(*written);
    const Nanos now = clock_.now().wall;
    set_time(open().get(), "", now);
    return now;
  }
  // Checkpoints do not keep every change to a directory's time, so no job may see what an earlier one left.
  if (is_directory && !chosen_.contains(id_of(status)))
    return time <= clock_.now().wall ? std::max(time, start_) : start_;
  return is_real_since(time, real_since_) ? start_ : time;
}

void FileTimes::note_written(Fd file, const struct stat& status) {
  forget(status);
  stamp_written();
  written_.push_back({.file = std::move(file), .id = id_of(status), .time = clock_.read_wall()});
  if (written_.size() > kMostHeld) written_.erase(std::ranges::min_element(written_, {}, &Written::time));
}

void FileTimes::note_chosen(const struct stat& status) {
  if (chosen_.size() < kMostChosen) chosen_.insert(id_of(status));
}

void FileTimes::forget(const struct stat& status) {
  std::erase_if(written_, [&](const Written& written) { return written.id == id_of(status); });
  chosen_.erase(id_of(status));
}

Nanos FileTimes::stamp(Written& written) {
  if (std::exchange(written.is_stamped, true)) {
    written.time = std::max(clock_.now().wall, written.time + std::chrono::microseconds(1));
  }
  set_time(written.file.get(), "", written.time);
  return written.time;
}

void FileTimes::stamp_written() {
  for (Written& written : written_) {
    if (is_changed_by_job(from_timespec(stat_fd(written.file.get()).st_mtim))) stamp(written);
  }
}

void FileTimes::let_go() {
  stamp_written();
  written_.clear();
}

void stamp_upload(const wire::Determinism& terms, const std::string& path) {
  if (!exists(AT_FDCWD, path)) return;
  const std::string whole = real_path(path);
  stamp_tree(terms, AT_FDCWD, whole, whole);
}

}  // namespace cubby::guest::determinism
