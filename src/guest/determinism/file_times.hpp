// Files' times by the logical clock.
//
// The kernel gives a changed file the real time. Such a time is recognised by its range, from the sandbox's
// creation to the real present, and is replaced on disk ("stamped") before the job sees it, or else when the
// job ends. So the logical time is what checkpoints keep.
#pragma once

#include <deque>
#include <set>

#include "base/fd.hpp"
#include "guest/determinism/file_numbers.hpp"
#include "guest/determinism/logical_clock.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest::determinism {

class FileTimes {
 public:
  FileTimes(const wire::Determinism& terms, LogicalClock& clock);

  // The time of last change that the job is told. `open` gives the file, if it must be stamped.
  Nanos time_of(const struct stat& status, Home home, const std::function<Fd()>& open);

  // The file has been opened for writing. Files get their times in this order, however late they are seen.
  void note_written(Fd file, const struct stat& status);
  // The job has given the directory a time of its own choice.
  void note_chosen(const struct stat& status);
  void forget(const struct stat& status);
  // Call it before the clock moves far. A file that is written again then gets a later time.
  void stamp_written();
  // The same, and holds no file any longer.
  void let_go();

 private:
  struct Written {
    Fd file;
    FileId id;
    Nanos time;  // of the opening, or of the last stamp
    bool is_stamped = false;
  };

  bool is_changed_by_job(Nanos time) const;
  Nanos stamp(Written& written);

  LogicalClock& clock_;
  Nanos start_;
  Nanos real_since_;
  Nanos real_start_;
  std::deque<Written> written_;
  std::set<FileId> chosen_;
};

// Stamps what an upload has put at or beneath `path`.
void stamp_upload(const wire::Determinism& terms, const std::string& path);

}  // namespace cubby::guest::determinism
