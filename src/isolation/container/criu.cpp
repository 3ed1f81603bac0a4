#include "isolation/container/criu.hpp"

#include <sys/socket.h>

#include <csignal>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/memory_file.hpp"
#include "base/socket.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "isolation/container/host.hpp"
#include "isolation/programs.hpp"
#include "wire/codec.hpp"

namespace cubby::isolation {
namespace {

constexpr unsigned kNotify = 6;
// Earlier ones fail on new kernels, some of them only when they restore.
constexpr std::pair kLeastVersion{4U, 2U};

// Protocol Buffers, as far as these messages use them.
void put_field(std::string& out, unsigned field, std::uint64_t number) {
  wire::put_number(out, field << 3U);
  wire::put_number(out, number);
}

void put_field(std::string& out, unsigned field, std::string_view bytes) {
  wire::put_number(out, field << 3U | 2U);
  wire::put_bytes(out, bytes);
}

struct Field {
  std::uint64_t number = 0;
  std::string_view bytes;
};

std::map<std::uint64_t, Field> fields_of(std::string_view message) {
  std::map<std::uint64_t, Field> fields;
  while (!message.empty()) {
    const std::uint64_t tag = wire::take_number(message);
    fields[tag >> 3U] = (tag & 7U) == 0 ? Field{.number = wire::take_number(message)}
                                        : Field{.bytes = wire::take_bytes(message)};
  }
  return fields;
}

std::vector<std::string> command_for(const std::string& path) {
  const std::string libraries = path + ".libs";
  if (!exists(AT_FDCWD, libraries)) return {path};
  return {libraries + "/loader", "--library-path", libraries, path};
}

std::string path_of_criu() {
  const auto path = find_runtime("criu");
  if (!path) throw Error(Errc::unsupported, how_to_install("criu"));
  return *path;
}

}  // namespace

Criu::Options& Criu::Options::set(Option option, std::uint64_t number) {
  put_field(bytes_, static_cast<unsigned>(option), number);
  return *this;
}

Criu::Options& Criu::Options::add(Option option, std::string_view text) {
  put_field(bytes_, static_cast<unsigned>(option), text);
  return *this;
}

Criu::Options& Criu::Options::inherit(std::string_view key, int fd) {
  std::string message;
  put_field(message, 1, key);
  put_field(message, 2, static_cast<std::uint64_t>(fd));
  return add(Option::inherit_fd, message);
}

std::string Criu::version() {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::int64_t>, std::string> known;
  const std::string path = path_of_criu();
  const std::int64_t changed = nanoseconds(stat_fd(open_at(AT_FDCWD, path, O_PATH).get()).st_ctim);
  const std::scoped_lock lock(mutex);
  std::string& version = known[{path, changed}];
  if (version.empty()) {
    std::vector<std::string> argv = command_for(path);
    argv.emplace_back("--version");
    version = trim(cut(cut(capture(argv).out, '\n').first, ':').second);
  }
  return version;
}

std::string Criu::obstacle() {
  if (!find_runtime("criu")) return how_to_install("criu");
  const std::string found = version();
  const auto [major, rest] = cut(found, '.');
  if (std::pair(parse_number<unsigned>(major).value_or(0),
                parse_number<unsigned>(cut(rest, '.').first).value_or(0)) >= kLeastVersion)
    return "";
  return how_to_install(fmt::format("criu {}.{} or later", kLeastVersion.first, kLeastVersion.second));
}

Criu::Criu(std::vector<std::string> prelude, const std::vector<int>& fds) : log_(memory_file()) {
  for (std::string& word : command_for(path_of_criu())) prelude.push_back(std::move(word));
  prelude.insert(prelude.end(), {"swrk", "3"});
  auto [ours, theirs] = make_socket_pair(SOCK_SEQPACKET);
  SpawnOptions options{.fds = {-1, log_.get(), log_.get(), theirs.get()}, .detach = true};
  options.fds.insert(options.fds.end(), fds.begin(), fds.end());
  process_ = spawn(prelude, options);
  socket_ = std::move(ours);
}

Criu::~Criu() {
  socket_.reset();
  try {
    if (!process_.wait_until_ended(std::chrono::minutes(1))) process_.signal(SIGKILL);
    process_.reap();
  } catch (const std::exception& error) {
    log::failure("waiting for CRIU", error);
  }
}

pid_t Criu::pid() const {
  const std::string info = read_file(AT_FDCWD, fmt::format("/proc/self/fdinfo/{}", process_.pidfd()));
  return parse_number<pid_t>(words(std::string_view(info).substr(info.find("\nPid:"))).at(1)).value_or(-1);
}

void Criu::begin(Work work, Options options) {
  constexpr unsigned kIgnoreCgroups = 0;
  constexpr unsigned kLockByNftables = 2;
  options.set(Option::notify_scripts)
      .set(Option::log_to_stderr)
      .set(Option::log_level, 1)
      .set(Option::tcp_established)
      .set(Option::file_locks)
      .set(Option::empty_ns, CLONE_NEWNET)
      .set(Option::manage_cgroups_mode, kIgnoreCgroups)
      .set(Option::network_lock, kLockByNftables);
  std::string request;
  put_field(request, 1, static_cast<unsigned>(work));
  put_field(request, 2, options.bytes());
  send_packet(socket_.get(), request);
}

pid_t Criu::run_until(std::string_view stage) {
  while (true) {
    if (std::exchange(is_waiting_, false)) {
      std::string go_on;
      put_field(go_on, 1, kNotify);
      put_field(go_on, 3, 1);
      send_packet(socket_.get(), go_on);
    }
    const Packet packet = await_packet(socket_.get());
    auto response = fields_of(packet.data);
    is_waiting_ = response[1].number == kNotify;
    if (response[2].number == 0 || (!is_waiting_ && !stage.empty())) explain_failure();
    auto notice = fields_of(response[5].bytes);
    if (!is_waiting_ || notice[1].bytes == stage) return static_cast<pid_t>(notice[2].number);
  }
}

// A line is: [TIME] [PID:] Error (FILE:LINE): TEXT. The first few have the cause.
void Criu::explain_failure() const {
  const std::string log = read_at(log_.get(), 0, 64_KiB, "CRIU's log");
  std::vector<std::string> causes;
  for (const std::string_view line : split(log, '\n')) {
    const std::size_t at = line.find("): ");
    // It always tries to raise its own limit, and does without.
    if (line.find("RLIMIT_NOFILE for self") != std::string_view::npos) continue;
    if (causes.size() < 2 && line.find("Error (") < at && at != std::string_view::npos)
      causes.push_back(printable(line.substr(at + 3, 300)));
  }
  fail(Errc::unavailable, "CRIU failed: {}",
       causes.empty() ? printable(trim(log).substr(0, 300)) : join(causes, "; "));
}

}  // namespace cubby::isolation
