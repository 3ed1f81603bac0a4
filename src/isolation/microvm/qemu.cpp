#include "isolation/microvm/qemu.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/fs.hpp"
#include "base/memory_file.hpp"
#include "base/text.hpp"
#include "isolation/container/boot_steps.hpp"
#include "isolation/microvm/warden.hpp"

namespace cubby::isolation {
namespace {

constexpr std::size_t kPage = 4_KiB;
constexpr std::size_t kMaxSaid = 8_KiB;

[[noreturn]] void become_qemu(const Qemu::Means& means, std::vector<int> fds) {
  try {
    const int count = static_cast<int>(fds.size());
    for (int& fd : fds) fd = check(::fcntl(fd, F_DUPFD, count), "move a descriptor");
    for (int number = 0; const int fd : fds) check(::dup2(fd, number++), "place a descriptor");
    ::close_range(count, ~0U, 0);
    reset_signals();
    check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
    load_filter(means.filter);
    check(::execve(means.argv.at(0).c_str(), c_strings(means.argv).data(), c_strings({}).data()), "run QEMU");
  } catch (const Error& error) {
    std::ignore = ::write(STDERR_FILENO, error.what(), std::strlen(error.what()));
  }
  ::_exit(1);
}

// Where a process has mapped that file. A line is: START-END PERMISSIONS OFFSET DEVICE INODE PATH
std::uint64_t find_mapping(int process, int file) {
  const std::string inode = std::to_string(stat_fd(file).st_ino);
  const std::string maps = read_file(process, "maps");
  for (const std::string_view line : split(maps, '\n')) {
    const std::vector<std::string_view> fields = words(line);
    if (fields.size() > 5 && fields[4] == inode && fields[1] == "rw-p" &&
        fields[5].find("memory") != std::string_view::npos)
      return parse_number<std::uint64_t>(cut(fields[0], '-').first, 16).value_or(0);
  }
  fail(Errc::internal, "QEMU has not mapped the machine's memory");
}

void write_unless_zero(int file, std::uint64_t offset, std::string_view pages) {
  static constexpr std::array<char, kPage> kZeros{};
  for (std::size_t at = 0; at < pages.size(); at += kPage) {
    const std::size_t from = at;
    while (at < pages.size() && pages.substr(at, kPage) != std::string_view(kZeros.data(), kPage))
      at += kPage;
    write_at(file, offset + from, pages.substr(from, at - from), "the machine's memory");
  }
}

}  // namespace

Qemu::Qemu(Means means) : memory_(std::move(means.memory)), devices_(memory_file()) {
  Pipe console = make_pipe();
  auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
  std::vector fds{memory_.get(),  console.write.get(), console.write.get(), means.ports[0],
                  means.ports[1], means.ports[2],      theirs.get(),        devices_.get()};
  for (const Fd& input : means.inputs) fds.push_back(input.get());
  pid_ = check(::fork(), "start QEMU");
  if (pid_ == 0) become_qemu(means, fds);
  process_ = Process::open(pid_);
  console_ = std::move(console.read);
  set_nonblocking(console_.get());
  monitor_ = std::move(ours);
}

void Qemu::read_console() {
  std::array<char, kMaxSaid> part{};
  const ssize_t count = ::read(console_.get(), part.data(), part.size());
  if (count > 0) said_.append(part.data(), static_cast<std::size_t>(count));
  said_.erase(0, said_.size() - std::min(said_.size(), kMaxSaid));
}

std::string Qemu::last_words() {
  process_.wait_until_ended(Millis(200));
  for (int reads = 0; reads < 8; ++reads) read_console();
  const std::vector<std::string_view> lines = split(trim(said_), '\n');
  for (const std::string_view mark : {"cubby-guest: ", "Kernel panic", "qemu-system"}) {
    const auto found = std::ranges::find_if(lines, [&](auto line) { return line.find(mark) != line.npos; });
    if (found != lines.end()) return printable(trim(*found).substr(0, 400));
  }
  return printable(lines.back().substr(0, 400));
}

// Each line of the monitor's is a greeting, an event, or the answer to a command.
void Qemu::execute(const std::string& command, const std::string& arguments) {
  std::string request = fmt::format(R"({{"execute":"{}","arguments":{}}})", command, arguments);
  int awaited = 1;
  if (!std::exchange(has_greeted_, true)) {
    request.insert(0, R"({"execute":"qmp_capabilities"})");
    ++awaited;
  }
  write_all(monitor_.get(), request, "a command to QEMU");
  for (std::array<char, 4_KiB> part{}; awaited > 0;) {
    if (const std::size_t end = unread_.find('\n'); end != std::string::npos) {
      const std::string line = unread_.substr(0, end);
      unread_.erase(0, end + 1);
      if (line.starts_with(R"({"error")"))
        fail(Errc::unavailable, "QEMU refused to {}: {}", command, printable(line.substr(0, 300)));
      if (line.starts_with(R"({"return")")) --awaited;
      continue;
    }
    const bool is_heard = unread_.size() < 1_MiB && wait_readable(monitor_.get(), std::chrono::seconds(30));
    const std::size_t count = is_heard ? read_some(monitor_.get(), part, "QEMU's answer") : 0;
    if (count == 0) fail(Errc::unavailable, "QEMU does not answer");
    unread_.append(part.data(), count);
  }
}

// Despite its name, that command has nothing of Xen's. It writes what a migration would, less the memory.
std::string Qemu::read_devices() {
  execute("xen-save-devices-state", fmt::format(R"({{"filename":"{}"}})", fd_path(kQemuSavedDevices)));
  return read_file(AT_FDCWD, fd_path(devices_.get()));
}

// A migration would read every page, and make a file that no other machine could map. Only those that the
// machine has written, or that it started with, can be other than zero.
void Qemu::write_memory(int file) const {
  constexpr std::uint64_t kPresent = std::uint64_t{1} << 63U;
  constexpr std::uint64_t kSwapped = std::uint64_t{1} << 62U;
  constexpr std::uint64_t kOfFile = std::uint64_t{1} << 61U;
  const auto size = static_cast<std::uint64_t>(stat_fd(memory_.get()).st_size);
  const Fd process = open_dir(AT_FDCWD, fmt::format("/proc/{}", pid_));
  const std::uint64_t start = find_mapping(process.get(), memory_.get());
  const Fd pages = open_at(process.get(), "pagemap", O_RDONLY);
  const Fd contents = open_at(process.get(), "mem", O_RDONLY);
  check(::ftruncate(file, static_cast<off_t>(size)), "write the machine's memory");

  std::vector<bool> is_used(size / kPage);
  each_data_range(memory_.get(), 0, size, [&](std::uint64_t from, std::uint64_t to) {
    for (std::uint64_t page = from / kPage; page * kPage < to; ++page) is_used[page] = true;
  });
  std::array<std::uint64_t, 512> entries{};
  for (std::uint64_t first = 0; first < is_used.size(); first += entries.size()) {
    const std::string bytes =
        read_at(pages.get(), (start / kPage + first) * 8, sizeof entries, "QEMU's pages");
    std::memcpy(entries.data(), bytes.data(), bytes.size());
    const std::size_t count = std::min<std::uint64_t>(entries.size(), is_used.size() - first);
    const auto is_wanted = [&](std::size_t at) {
      return at < count && (is_used[first + at] || (entries.at(at) & kSwapped) != 0 ||
                            (entries.at(at) & (kPresent | kOfFile)) == kPresent);
    };
    for (std::size_t at = 0; at < count; ++at) {
      const std::size_t from = at;
      while (is_wanted(at)) ++at;
      const std::uint64_t offset = (first + from) * kPage;
      if (at > from)
        write_unless_zero(
            file, offset,
            read_at(contents.get(), start + offset, (at - from) * kPage, "the machine's memory"));
    }
  }
}

// Even a stopped machine's ports pass bytes to and from its memory, which then shows in their state.
void Qemu::save(int directory) {
  std::string devices = read_devices();
  for (int tries = 0; tries < 20; ++tries) {
    write_memory(open_at(directory, kMemoryFile, O_WRONLY | O_CREAT | O_TRUNC, 0644).get());
    const std::string before = std::exchange(devices, read_devices());
    if (before == devices) return write_file(directory, kDevicesFile, devices);
  }
  fail(Errc::unavailable, "its devices do not come to rest");
}

}  // namespace cubby::isolation
