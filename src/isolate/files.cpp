// The natives for files, which `node:fs`, WASI and the streams share.
#include <linux/magic.h>
#include <poll.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "isolate/binding.hpp"
#include "isolate/command.hpp"

namespace cubby::isolate {
namespace {

int file_of(const Arguments& in) {
  return Command::current().file(in.integer(0));
}

// The links in /proc lead to this process's descriptors, which are not the command's.
Fd open_for_command(const std::string& path, int flags, mode_t mode) {
  for (int number = 0; const char* name : {"/dev/stdin", "/dev/stdout", "/dev/stderr"}) {
    if (path == name || path == fmt::format("/dev/fd/{}", number))
      return duplicate(Command::current().file(number));
    ++number;
  }
  Fd file = open_at(AT_FDCWD, path, flags, mode);
  // Through /proc/self/mem, a script could write its way out of V8.
  if (struct statfs system{}; ::fstatfs(file.get(), &system) < 0 || system.f_type == PROC_SUPER_MAGIC ||
                              system.f_type == PIPEFS_MAGIC)
    throw_os_error(EACCES, "open " + printable(path));
  return file;
}

// The path, the letters of its flags, and the mode of a new file.
Value open_file(const Arguments& in) {
  const std::string path = in.path(0);
  const std::string letters = in.text(1);
  const auto has = [&](char letter) { return letters.find(letter) != std::string::npos; };
  int flags = O_NONBLOCK | O_NOCTTY;
  if (has('w')) flags |= has('r') ? O_RDWR : O_WRONLY;
  for (const auto& [letter, flag] : {std::pair{'a', O_APPEND},
                                     {'c', O_CREAT},
                                     {'d', O_DIRECTORY},
                                     {'n', O_NOFOLLOW},
                                     {'t', O_TRUNC},
                                     {'x', O_EXCL}})
    flags |= has(letter) ? flag : 0;
  Fd file = open_for_command(path, flags, static_cast<mode_t>(in.integer(2)) & 0777U);
  return js_number(static_cast<double>(Command::current().add_file(std::move(file))));
}

// The file, the bytes, and an offset or -1. A write is whole, as on a descriptor that blocks.
Value transfer(const Arguments& in, short direction, auto at_position, auto at_offset) {
  const int file = file_of(in);
  const std::span<char> bytes = in.bytes(1);
  const off_t offset = in.integer(2);
  for (off_t done = 0;;) {
    const std::span<char> rest = bytes.subspan(static_cast<std::size_t>(done));
    const ssize_t count = offset < 0 ? at_position(file, rest.data(), rest.size())
                                     : at_offset(file, rest.data(), rest.size(), offset + done);
    if (count < 0 && errno == EAGAIN) {
      Command::current().await(file, direction);
      continue;
    }
    done += check(count, "{} a file", direction == POLLIN ? "read" : "write");
    if (direction == POLLIN || done == std::ssize(bytes)) return js_number(static_cast<double>(done));
  }
}

Value describe(const struct stat& status) {
  const auto millis = [](timespec time) { return js_number(static_cast<double>(nanoseconds(time)) / 1e6); };
  const auto number = [](auto field) { return js_number(static_cast<double>(field)); };
  return js_list({number(status.st_dev), number(status.st_ino), number(status.st_mode),
                  number(status.st_nlink), number(status.st_uid), number(status.st_gid),
                  number(status.st_size), millis(status.st_atim), millis(status.st_mtim),
                  millis(status.st_ctim)});
}

// Runs a call on a path that returns nothing but success.
Value on_path(const Arguments& in, const char* verb, auto call) {
  const std::string path = in.path(0);
  check(call(path.c_str()), "{} {}", verb, printable(path));
  return {};
}

void bind_open_files(v8::Local<v8::Object> natives) {
  bind(natives, "open", open_file);
  bind(natives, "close", [](const Arguments& in) {
    Command::current().close_file(in.integer(0));
    return Value();
  });
  bind(natives, "read", [](const Arguments& in) { return transfer(in, POLLIN, ::read, ::pread); });
  bind(natives, "write", [](const Arguments& in) { return transfer(in, POLLOUT, ::write, ::pwrite); });
  bind(natives, "seek", [](const Arguments& in) {
    return js_number(static_cast<double>(
        check(::lseek(file_of(in), in.integer(1), static_cast<int>(in.integer(2))), "seek")));
  });
  bind(natives, "resize", [](const Arguments& in) {
    return js_number(check(::ftruncate(file_of(in), in.integer(1)), "resize a file"));
  });
  bind(natives, "sync",
       [](const Arguments& in) { return js_number(check(::fsync(file_of(in)), "sync a file")); });
  bind(natives, "describeOpen", [](const Arguments& in) { return describe(stat_fd(file_of(in))); });
  bind(natives, "isReadable",
       [](const Arguments& in) { return js_number(wait_readable(file_of(in), {}) ? 1 : 0); });
  bind(natives, "isTerminal", [](const Arguments& in) { return js_number(::isatty(file_of(in))); });
}

void bind_paths(v8::Local<v8::Object> natives) {
  bind(natives, "describe", [](const Arguments& in) {
    struct stat status{};
    on_path(in, "examine", [&](const char* path) {
      return in.value(1)->IsTrue() ? ::stat(path, &status) : ::lstat(path, &status);
    });
    return describe(status);
  });
  bind(natives, "list",
       [](const Arguments& in) { return js_texts(list_dir(open_dir(AT_FDCWD, in.path(0)).get())); });
  bind(natives, "readLink",
       [](const Arguments& in) -> Value { return js_text(read_link(AT_FDCWD, in.path(0))); });
  bind(natives, "realPath", [](const Arguments& in) -> Value { return js_text(real_path(in.path(0))); });
  bind(natives, "enter", [](const Arguments& in) { return on_path(in, "enter", ::chdir); });
  bind(natives, "unlink", [](const Arguments& in) { return on_path(in, "remove", ::unlink); });
  bind(natives, "removeDirectory", [](const Arguments& in) { return on_path(in, "remove", ::rmdir); });
  bind(natives, "makeDirectory", [](const Arguments& in) {
    return on_path(in, "make", [&](const char* path) {
      return ::mkdir(path, static_cast<mode_t>(in.integer(1)) & 0777U);
    });
  });
  bind(natives, "access", [](const Arguments& in) {
    return on_path(in, "use", [&](const char* path) {
      return ::faccessat(AT_FDCWD, path, static_cast<int>(in.integer(1)), AT_EACCESS);
    });
  });
  bind(natives, "rename", [](const Arguments& in) {
    return on_path(in, "rename", [&](const char* path) { return ::rename(path, in.path(1).c_str()); });
  });
  bind(natives, "link", [](const Arguments& in) {
    return on_path(in, "link to", [&](const char* path) { return ::link(path, in.path(1).c_str()); });
  });
  bind(natives, "symlink", [](const Arguments& in) {
    return on_path(in, "link to", [&](const char* path) { return ::symlink(path, in.path(1).c_str()); });
  });
  bind(natives, "setMode", [](const Arguments& in) {
    return on_path(in, "set the mode of", [&](const char* path) {
      return ::chmod(path, static_cast<mode_t>(in.integer(1)) & 0777U);
    });
  });
  // In milliseconds.
  bind(natives, "setTimes", [](const Arguments& in) {
    const auto time = [&](int at) {
      return timespec{.tv_sec = in.integer(at) / 1000, .tv_nsec = in.integer(at) % 1000 * 1'000'000};
    };
    const std::array times{time(1), time(2)};
    return on_path(in, "set the times of",
                   [&](const char* path) { return ::utimensat(AT_FDCWD, path, times.data(), 0); });
  });
}

}  // namespace

void bind_files(v8::Local<v8::Object> natives) {
  bind_open_files(natives);
  bind_paths(natives);
}

}  // namespace cubby::isolate
