// File operations run inside the sandbox, as its user, so a symbolic link there can lead nowhere else.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <span>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "wire/guest_frames.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest {

// Reads stdin and writes stdout. Expects SIGTERM, the request to abort, to be blocked.
void run_file_operation(wire::Operation operation, const std::vector<std::string>& arguments);

// Reports changes in a directory on stdout until the directory is gone.
void watch_directory(const std::string& path, bool recursive);
// `left_out`, the argument after the depth, is a path that is neither reported nor entered.
void survey(const std::string& path, unsigned depth, std::string_view left_out);
// `attributes` take the place of all that start with `prefix`.
void overwrite(const std::string& path, const std::string& prefix, std::span<const std::string> attributes);

// What they share.
void require_regular(const struct stat& status, const std::string& path);
struct stat must_stat(const std::string& path, int flags);
void copy_upload(int file, const std::string& path);
wire::FileInfo info_of(int dir, const std::string& path, const struct stat& status);

void emit_record(const wire::Message auto& record) {
  std::string frame;
  wire::append_message(frame, record);
  write_all(STDOUT_FILENO, frame, "the result");
}

}  // namespace cubby::guest
