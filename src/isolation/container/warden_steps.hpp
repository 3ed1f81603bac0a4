// What every warden does.
#pragma once

#include <unistd.h>

#include "base/process.hpp"
#include "isolation/container/warden_protocol.hpp"

namespace cubby::isolation {

// Joins the cgroups and becomes the sandbox's root. Returns its root to be, with `dev` and kBundleRoot in it.
Fd begin_warden(std::span<const Fd> task_files, bool has_groups);

// Holds every rename of this process and its children until a helper has made it possible.
void help_with_renames(const std::string& filter);

// Runs `work` in a child, which keeps no descriptor but that one.
void in_child(int kept, auto work) {
  if (::fork() != 0) return;
  try {
    close_other_fds({&kept, 1});
    work();
  } catch (const std::exception&) {
    ::_exit(1);  // its peer is gone
  }
  ::_exit(0);
}

// Tells the daemon how that went. It may have died meanwhile, and the next one takes the sandbox over.
bool report(int daemon, auto work) {
  std::optional<Error> failure;
  try {
    work();
  } catch (const Error& error) {
    failure = error;
  }
  try {
    failure ? send_failure(daemon, *failure) : send_message(daemon, Done{});
  } catch (const Error&) {
    return false;
  }
  return !failure;
}

}  // namespace cubby::isolation
