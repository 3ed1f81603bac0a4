#include "guest/file_operations.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "guest/door.hpp"
#include "tree/extract.hpp"
#include "tree/tar_writer.hpp"
#include "wire/guest_frames.hpp"

namespace cubby::guest {
namespace {

void emit(std::string_view data) {
  write_all(STDOUT_FILENO, data, "the result");
}

// To abort an upload, the guest signals and then closes stdin. So an end with no signal pending is the true
// end.
std::size_t read_upload(std::span<char> buffer) {
  const std::size_t count = read_some(STDIN_FILENO, buffer, "the upload");
  sigset_t pending;
  if (count == 0 && ::sigpending(&pending) == 0 && ::sigismember(&pending, SIGTERM) == 1) {
    fail(Errc::unavailable, "the upload was cut short");
  }
  return count;
}

void read_out(const std::string& path) {
  require_regular(must_stat(path, 0), path);
  const Fd file = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
  std::vector<char> buffer(64_KiB);
  while (const std::size_t count = read_some(file.get(), buffer, path)) emit({buffer.data(), count});
}

// The old contents stay until the new ones are whole. A symbolic link is written through.
void write_in(const std::string& given, const std::string& mode) {
  if (given.ends_with('/')) fail(Errc::invalid_argument, "{} names a directory, not a file", given);
  const auto existing = stat_at(AT_FDCWD, given, 0);
  if (existing) {
    require_regular(*existing, given);
    check(::access(given.c_str(), W_OK), "write {}", given);
  }
  const std::string path = existing ? real_path(given) : given;
  make_dirs(AT_FDCWD, dir_name(path), 0755);

  const std::string fresh = join_path(dir_name(path), ".cubby-" + random_id());
  const Fd file(
      check(::open(fresh.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "write {}", path));
  Rollback discard{[&] { ::unlink(fresh.c_str()); }};
  copy_upload(file.get(), path);
  if (existing) std::ignore = ::fchown(file.get(), existing->st_uid, existing->st_gid);
  const mode_t permissions = parse_number<mode_t>(mode, 8).value_or(existing ? existing->st_mode : 0644);
  check(::fchmod(file.get(), permissions & 07777U), "set the mode of {}", path);
  check(::rename(fresh.c_str(), path.c_str()), "write {}", path);
  discard.dismiss();
}

void list(const std::string& path) {
  const Fd dir = open_dir(AT_FDCWD, path);
  for (const std::string& name : list_dir(dir.get())) {
    if (const auto status = stat_at(dir.get(), name)) emit_record(info_of(dir.get(), name, *status));
  }
}

void pack(const std::string& path, const Sink& sink) {
  const std::string name = base_name(path);
  tree::TarWriter tar(sink);
  tar.add_tree(AT_FDCWD, path, name == ".." ? "." : name);
  tar.finish();
}

void unpack(const std::string& path) {
  make_dirs(AT_FDCWD, path, 0755);
  tree::extract(read_upload, open_dir(AT_FDCWD, path).get(), {.keep_setuid = true});
}

// Between file systems, the kernel cannot rename.
void move_by_copying(const std::string& from, const std::string& to) {
  const std::string name = base_name(from);
  const std::string fresh = ".cubby-" + random_id();
  const Fd target = open_dir(AT_FDCWD, dir_name(to));
  const Rollback discard{[&] { remove_tree(target.get(), fresh); }};
  const Fd buffer = open_at(target.get(), fresh, O_RDWR | O_CREAT | O_EXCL, 0600);
  check(::unlinkat(target.get(), fresh.c_str(), 0), "move {}", from);

  pack(from, [&](std::string_view data) { write_all(buffer.get(), data, to); });
  ::lseek(buffer.get(), 0, SEEK_SET);
  tree::extract([&](std::span<char> space) { return read_some(buffer.get(), space, to); }, target.get(),
                {.top = name, .rename_top = fresh, .keep_setuid = true});
  check(::renameat(target.get(), fresh.c_str(), AT_FDCWD, to.c_str()), "move {} to {}", from, to);
  remove_tree(AT_FDCWD, from);
}

void move(const std::string& from, const std::string& to) {
  must_stat(from, AT_SYMLINK_NOFOLLOW);
  make_dirs(AT_FDCWD, dir_name(to), 0755);
  if (::rename(from.c_str(), to.c_str()) == 0) return;
  if (errno != EXDEV) check(-1, "move {} to {}", from, to);
  move_by_copying(from, to);
}

void remove(std::string path, bool recursive) {
  // With a final slash, a link to a directory would stand for the directory.
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  if (const std::string name = base_name(path); name == "." || name == "..") {
    fail(Errc::invalid_argument, "cannot remove {}: name a file or directory", path);
  }
  must_stat(path, AT_SYMLINK_NOFOLLOW);
  if (recursive) {
    remove_tree(AT_FDCWD, path);
  } else {
    check(std::remove(path.c_str()), "remove {}", path);
  }
}

}  // namespace

void require_regular(const struct stat& status, const std::string& path) {
  if (S_ISREG(status.st_mode)) return;
  fail(Errc::invalid_argument, "{} is {}", path,
       S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
}

struct stat must_stat(const std::string& path, int flags) {
  struct stat status{};
  check(::fstatat(AT_FDCWD, path.c_str(), &status, flags), "find {}", path);
  return status;
}

void copy_upload(int file, const std::string& path) {
  std::vector<char> buffer(64_KiB);
  while (const std::size_t count = read_upload(buffer)) write_all(file, {buffer.data(), count}, path);
}

wire::FileInfo info_of(int dir, const std::string& path, const struct stat& status) {
  const auto seconds = static_cast<std::uint64_t>(std::max<time_t>(status.st_mtim.tv_sec, 0));
  return {
      .name = base_name(path),
      .mode = status.st_mode,
      .size = static_cast<std::uint64_t>(status.st_size),
      .uid = status.st_uid,
      .gid = status.st_gid,
      .modified_ms = seconds * 1000 + static_cast<std::uint64_t>(status.st_mtim.tv_nsec) / 1'000'000,
      .link_target = S_ISLNK(status.st_mode) ? read_link(dir, path) : "",
      .leads_to_directory = S_ISDIR(status.st_mode) || (S_ISLNK(status.st_mode) && is_directory(dir, path))};
}

void run_file_operation(wire::Operation operation, const std::vector<std::string>& arguments) {
  using enum wire::Operation;
  const std::string& path = arguments.at(0);
  const std::string option = arguments.size() > 1 ? arguments[1] : "";
  // Those that would leave something half done see the signal at the end of their input, or not at all.
  if (operation != write && operation != unpack && operation != move) reset_signals();
  switch (operation) {
    case read:
      return read_out(path);
    case write:
      return write_in(path, option);
    case list:
      return guest::list(path);
    case stat:
      return emit_record(info_of(AT_FDCWD, path, must_stat(path, AT_SYMLINK_NOFOLLOW)));
    case move:
      return guest::move(path, option);
    case remove:
      return guest::remove(path, option == wire::kRecursive);
    case make_directory:
      return make_dirs(AT_FDCWD, path, 0755);
    case watch:
      return watch_directory(path, option == wire::kRecursive);
    case pack:
      return guest::pack(path, emit);
    case unpack:
      return guest::unpack(path);
    case answer:
      return relay_caller();
    case survey:
      return guest::survey(path, parse_number<unsigned>(option).value_or(0),
                           arguments.size() > 2 ? arguments[2] : "");
    case overwrite:
      return guest::overwrite(path, arguments.at(1), std::span(arguments).subspan(2));
    case command:
      break;
  }
  fail(Errc::unsupported,
       "this sandbox was started by an older release, which lacks that operation; stop it first");
}

}  // namespace cubby::guest
