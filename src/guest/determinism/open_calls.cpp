// Calls that open, make, remove or list files.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "guest/determinism/job.hpp"

namespace cubby::guest::determinism {
namespace {

// A file that is removed with its last owner, even if the thread never returns from its call.
struct StandInFile {
  explicit StandInFile(pid_t thread) : path(fmt::format("/dev/shm/.cubby-{}", thread)) {}
  StandInFile(const StandInFile&) = delete;
  StandInFile& operator=(const StandInFile&) = delete;
  ~StandInFile() { ::unlink(path.c_str()); }
  std::string path;
};

void open_stand_in(Call& call, std::size_t path_index, const std::string& location) {
  const Fd real(::open(location.c_str(), O_PATH | O_CLOEXEC));
  const auto text = real ? stand_in_for(call, read_link(AT_FDCWD, fd_path(real.get()))) : std::nullopt;
  if (!text) return;
  const auto file = std::make_shared<StandInFile>(call.thread.id);
  write_all(open_at(AT_FDCWD, file->path, O_WRONLY | O_CREAT | O_EXCL, 0444).get(), *text, file->path);
  call.point_argument_at(path_index, {file->path.c_str(), file->path.size() + 1});
  call.then([file](Call& /*call*/) {});
}

void note_written(Call& call) {
  if (call.result() < 0) return;
  Fd file(::open(call.locate(static_cast<int>(call.result())).c_str(), O_PATH | O_CLOEXEC));
  if (!file) return;
  const struct stat status = stat_fd(file.get());
  if (S_ISCHR(status.st_mode)) return look_for_random_device(call);
  if (!S_ISREG(status.st_mode)) return;
  if (status.st_nlink == 0) return call.job.numbers.forget(status);
  const FileNumbers::Entry entry =
      call.job.numbers.find(status, [&] { return read_link(AT_FDCWD, fd_path(file.get())); });
  if (entry.home == Home::own) call.job.times.note_written(std::move(file), status);
}

void open_file(Call& call, int dir, std::size_t path_index, std::uint64_t flags) {
  if ((flags & (O_WRONLY | O_RDWR | O_CREAT)) != 0) return call.then(note_written);
  if ((flags & (O_PATH | O_DIRECTORY)) != 0) return;
  const std::string path = call.read_path(call.argument(path_index));
  const std::string_view name = std::string_view(path).substr(path.rfind('/') + 1);
  if (name == "urandom" || name == "random") return call.then(look_for_random_device);
  if (may_have_stand_in(name)) open_stand_in(call, path_index, call.locate(dir, path));
}

void on_open(Call& call) {
  open_file(call, AT_FDCWD, 0, call.argument(1));
}

void on_creat(Call& call) {
  open_file(call, AT_FDCWD, 0, O_CREAT);
}

void on_openat(Call& call) {
  open_file(call, call.int_argument(0), 1, call.argument(2));
}

void on_openat2(Call& call) {
  open_file(call, call.int_argument(0), 1, call.get<std::uint64_t>(call.argument(2)));
}

// The directory then gets a later time than it had.
void on_new_name(Call& call) {
  call.job.clock.read_wall();
}

struct Named {
  std::string path;
  struct stat status{};
};

// Numbers the file now, while it has this name.
std::optional<Named> look_up(Call& call, int dir, std::size_t path_index) {
  const std::string location = call.locate(dir, call.read_path(call.argument(path_index)));
  const Fd file(::open(location.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!file) return std::nullopt;
  Named named{.path = read_link(AT_FDCWD, fd_path(file.get())), .status = stat_fd(file.get())};
  call.job.numbers.find(named.status, [&] { return named.path; });
  return named;
}

// `moved` only loses its name.
void take_names(Call& entered, std::optional<Named> removed, std::optional<Named> moved = {}) {
  if (!removed && !moved) return;
  entered.then([removed = std::move(removed), moved = std::move(moved)](Call& call) {
    if (call.result() != 0) return;
    on_new_name(call);
    if (moved) call.job.numbers.retire(moved->path);
    if (!removed) return;
    call.job.numbers.retire(removed->path);
    if (!S_ISDIR(removed->status.st_mode) && removed->status.st_nlink > 1) return;
    call.job.numbers.note_removed(removed->status);
    call.job.times.forget(removed->status);
  });
}

void on_unlink(Call& call) {
  take_names(call, look_up(call, AT_FDCWD, 0));
}

void on_unlinkat(Call& call) {
  take_names(call, look_up(call, call.int_argument(0), 1));
}

void on_rename(Call& call) {
  take_names(call, look_up(call, AT_FDCWD, 1), look_up(call, AT_FDCWD, 0));
}

void on_renameat(Call& call) {
  auto replaced = look_up(call, call.int_argument(2), 3);
  if (call.number() == SYS_renameat2 && (call.argument(4) & RENAME_EXCHANGE) != 0) replaced.reset();
  take_names(call, std::move(replaced), look_up(call, call.int_argument(0), 1));
}

// We answer, and the kernel only moves the descriptor's position, which so stays shared as it should be.
void on_getdents(Call& entered) {
  const int fd = entered.int_argument(0);
  const auto info = read_file_if_exists(AT_FDCWD, fmt::format("/proc/{}/fdinfo/{}", entered.thread.id, fd));
  const auto fields = words(info ? std::string_view(*info) : "");
  const auto position = fields.size() > 1 ? parse_number<std::uint32_t>(fields[1]) : std::nullopt;
  if (!position) return;
  if (*position == Listings::kEnd) return entered.answer(0);
  Listings& listings = entered.job.listings;
  const std::uint32_t from =
      *position != 0 ? *position
                     : listings.add(open_dir(AT_FDCWD, entered.locate(fd)).get(), entered.job.numbers);
  const Listings::Part part =
      listings.read(from, static_cast<unsigned>(entered.argument(2)), entered.number() == SYS_getdents);
  entered.write(entered.argument(1), part.records);
  entered.set_number(SYS_lseek);
  entered.set_argument(1, part.next);
  entered.set_argument(2, SEEK_SET);
  entered.then([size = static_cast<long>(part.records.size())](Call& call) {
    if (call.result() >= 0) call.answer(size);
  });
}

}  // namespace

std::vector<Rule> open_rules() {
  return {{SYS_open, on_open},          {SYS_creat, on_creat},       {SYS_openat, on_openat},
          {SYS_openat2, on_openat2},    {SYS_mkdir, on_new_name},    {SYS_mkdirat, on_new_name},
          {SYS_link, on_new_name},      {SYS_linkat, on_new_name},   {SYS_symlink, on_new_name},
          {SYS_symlinkat, on_new_name}, {SYS_unlink, on_unlink},     {SYS_rmdir, on_unlink},
          {SYS_unlinkat, on_unlinkat},  {SYS_rename, on_rename},     {SYS_renameat, on_renameat},
          {SYS_renameat2, on_renameat}, {SYS_getdents, on_getdents}, {SYS_getdents64, on_getdents}};
}

}  // namespace cubby::guest::determinism
