// Knows how old the oldest write to a sandbox's files may be that is in no checkpoint. It errs toward older.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "base/units.hpp"

namespace cubby::sandbox {

class WriteClock {
 public:
  void reset(std::optional<WallTime> unsaved = std::nullopt) {
    unsaved_ = unsaved;
    is_looking_ = false;
  }
  void on_writer() {
    is_final_ = false;
    if (!unsaved_) unsaved_ = wall_now();
  }
  // Processes run, and are known to have written nothing since the head.
  void on_quiet() { unsaved_ = wall_now(); }
  void on_look(bool is_alone) {
    looked_ = wall_now();
    is_final_ = is_alone;
    is_looking_ = true;
  }
  // The head has all that the last look found.
  void on_record(bool is_new) {
    if (is_new && !untaken_) untaken_ = unsaved_.value_or(wall_now());
    reset(is_final_ ? std::nullopt : std::optional(std::max(looked_, unsaved_.value_or(looked_))));
  }

  bool is_looking() const { return is_looking_; }
  std::optional<WallTime> unsaved() const { return unsaved_; }
  // The oldest write in the checkpoints that have been made since the last call.
  std::optional<WallTime> take() { return std::exchange(untaken_, std::nullopt); }

 private:
  std::optional<WallTime> unsaved_;
  std::optional<WallTime> untaken_;
  WallTime looked_;
  bool is_final_ = true;  // nothing has been able to write since then
  bool is_looking_ = false;
};

}  // namespace cubby::sandbox
