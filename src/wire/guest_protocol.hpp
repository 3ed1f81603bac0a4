// What the daemon and a guest say to each other. A guest outlives the daemon that started it, so this is a
// stored format: numbers never change, fields are only added at the end, and unknown messages are ignored.
//
// A task is a command or a file operation. Its output is one sequence of bytes, each from stdout or stderr.
// The guest keeps output until it is acknowledged, and keeps the task until it is released, so a new daemon
// finds everything that the last one had not yet stored.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/error.hpp"
#include "base/inet.hpp"
#include "base/units.hpp"
#include "wire/output_buffer.hpp"

namespace cubby::wire {

constexpr std::uint32_t kProtocolVersion = 1;
// The guest's end of the channel. A socket that is passed over it takes its place.
constexpr int kGuestChannelFd = 3;
// A socket that listens at home::kInsideSocket.
constexpr int kGuestDoorFd = 4;
// With the argument kHelpsRenames: the listener of a filter that holds every rename.
constexpr int kGuestRenamesFd = 5;
constexpr std::string_view kHelpsRenames = "--renames";
// With the argument kDeterministic: the kernel's ns_last_pid, open for writing.
constexpr int kGuestPidsFd = 6;
constexpr std::string_view kDeterministic = "--deterministic";
// With this argument the guest runs on a kernel of its own, where the daemon can prepare nothing. Its channel
// is stdin, it makes the directories that kRunDirectories lists, and it relays connections.
constexpr std::string_view kOwnKernel = "--own-kernel";
// With this argument as well, that kernel is Linux in a microVM. The directories are made for it, its root
// keeps every capability, and it closes its stdout once it is ready.
constexpr std::string_view kMicroVm = "--microvm";
// With the argument kIsolate: the directory of cubby-isolate, which runs every command.
constexpr int kGuestIsolateFd = 7;
constexpr std::string_view kIsolate = "--isolate";
// MODE:UID:GID:PATH for each, in decimal and followed by a zero byte.
constexpr const char* kRunDirectories = "/run/cubby/directories";

// Inside every machine.
constexpr Address kOwnAddress = Address::v4(0xC612'0001);  // 198.18.0.1
// Where the trap of a network that has only loopback takes lookups and connections.
constexpr Endpoint kNameServer{.address = Address::v4(0x7F00'0035), .port = 53};  // 127.0.0.53
// Where a guest relays. The first two bytes of a connection there are a port, high byte first. The guest
// answers with one byte once it has reached that port in the sandbox, or else closes.
constexpr Endpoint kRelay{.address = kOwnAddress, .port = 4};
// What a guest dials for a connection to a port that it forwards.
constexpr Address kForwarded = Address::v4(0xC612'0005);
constexpr std::size_t kMaxMessageToGuest = 8_MiB;
constexpr std::size_t kMaxMessageFromGuest = 256_KiB;
// How much input may be on its way to one task.
constexpr std::size_t kInputCredit = 256_KiB;

using TaskId = std::uint64_t;

// Stored in Start.
enum class Operation : std::uint8_t {
  command = 0,
  // The rest take a path as argv[0].
  read = 1,            // output: the file
  write = 2,           // input: the file. argv[1]: an octal mode, or empty
  list = 3,            // output: FileInfo records
  stat = 4,            // output: one FileInfo record
  move = 5,            // argv[1]: the new path
  remove = 6,          // kRecursive
  make_directory = 7,  //
  watch = 8,           // output: FileEvent records. kRecursive
  pack = 9,            // output: a tar stream
  unpack = 10,         // input: a tar stream
  answer = 11,         // joins input and output to the caller of the oldest Knock
  survey = 12,         // output: FileInfo records in full. argv[1]: the levels to list; 0 for the file itself
  overwrite = 13,      // input: the file, in place. Then a prefix of attributes, and NAME=VALUE for each
};

constexpr bool may_write(Operation operation) {
  using enum Operation;
  return operation != read && operation != list && operation != stat && operation != watch &&
         operation != pack && operation != answer && operation != survey;
}

// As argv[1].
constexpr std::string_view kRecursive = "recursive";

// ---- To the guest

// Opens a connection. The guest drops what it had yet to send, and answers with the bare nonce, a Resume for
// each command, and Welcome.
struct Hello {
  static constexpr std::uint8_t kType = 1;
  std::uint32_t version = kProtocolVersion;
  std::string nonce;
  static auto fields(auto& m) { return std::tie(m.version, m.nonce); }
};

struct WindowSize {
  std::uint16_t rows = 24;
  std::uint16_t columns = 80;
  static auto fields(auto& m) { return std::tie(m.rows, m.columns); }
};

// What a task in a deterministic sandbox is to see. Times are in nanoseconds since 1970.
struct Determinism {
  bool is_on = false;
  std::uint64_t seed = 0;  // of the sandbox
  std::uint64_t key = 0;   // of the task
  std::uint64_t epoch = 0;
  std::uint64_t clock = 0;  // when the task starts
  std::uint64_t since = 0;  // the real time at which the sandbox had its first files
  std::uint16_t cpus = 1;
  std::vector<std::string> shared;  // mounts, whose files keep their real times
  static auto fields(auto& m) {
    return std::tie(m.is_on, m.seed, m.key, m.epoch, m.clock, m.since, m.cpus, m.shared);
  }
};

struct Start {
  static constexpr std::uint8_t kType = 2;
  TaskId task = 0;
  Operation operation = Operation::command;
  std::vector<std::string> argv;
  std::vector<std::string>
      env;  // NAME=VALUE; the guest adds HOME, USER, LOGNAME and SHELL if they are missing
  std::string directory;
  std::string user;
  bool has_input = false;
  bool has_terminal = false;
  WindowSize window;
  std::uint64_t timeout_ms = 0;
  std::string note;  // comes back in Resume
  // For a file operation: it may do what root may, and what it makes is still the user's.
  bool overrides_permissions = false;
  Determinism determinism;
  static auto fields(auto& m) {
    return std::tie(m.task, m.operation, m.argv, m.env, m.directory, m.user, m.has_input, m.has_terminal,
                    m.window, m.timeout_ms, m.note, m.overrides_permissions, m.determinism);
  }
};

struct Input {
  static constexpr std::uint8_t kType = 3;
  TaskId task = 0;
  std::string_view data;
  static auto fields(auto& m) { return std::tie(m.task, m.data); }
};

struct CloseInput {
  static constexpr std::uint8_t kType = 4;
  TaskId task = 0;
  static auto fields(auto& m) { return std::tie(m.task); }
};

// Output before `offset` need not be kept.
struct Ack {
  static constexpr std::uint8_t kType = 5;
  TaskId task = 0;
  std::uint64_t offset = 0;
  static auto fields(auto& m) { return std::tie(m.task, m.offset); }
};

// To the command's process group.
struct Signal {
  static constexpr std::uint8_t kType = 6;
  TaskId task = 0;
  std::uint8_t number = 0;
  static auto fields(auto& m) { return std::tie(m.task, m.number); }
};

// Ends every process that the task started, even after its Exit. Answered by Killed.
struct Kill {
  static constexpr std::uint8_t kType = 7;
  TaskId task = 0;
  static auto fields(auto& m) { return std::tie(m.task); }
};

struct Resize {
  static constexpr std::uint8_t kType = 8;
  TaskId task = 0;
  WindowSize window;
  static auto fields(auto& m) { return std::tie(m.task, m.window); }
};

// Stops reading one of the command's streams, so that its next write there raises SIGPIPE.
struct CloseOutput {
  static constexpr std::uint8_t kType = 9;
  TaskId task = 0;
  StreamId stream = StreamId::out;
  static auto fields(auto& m) { return std::tie(m.task, m.stream); }
};

// The task's result is stored.
struct Release {
  static constexpr std::uint8_t kType = 10;
  TaskId task = 0;
  static auto fields(auto& m) { return std::tie(m.task); }
};

// Sends SIGTERM to every process. The guest exits when none is left.
struct Terminate {
  static constexpr std::uint8_t kType = 11;
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// Sends SIGKILL to every process but the guest, and aborts file operations.
struct KillAll {
  static constexpr std::uint8_t kType = 12;
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// Stops the clocks of the tasks' timeouts, or starts them again, as a new daemon's arrival also does.
struct HoldTime {
  static constexpr std::uint8_t kType = 13;
  bool is_held = false;
  static auto fields(auto& m) { return std::tie(m.is_held); }
};

// Holds time, and is answered by Settled. The guest has then read all that came before.
struct Settle {
  static constexpr std::uint8_t kType = 14;
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// For a guest on its own kernel, as is the next.
struct Rename {
  static constexpr std::uint8_t kType = 15;
  std::string hostname;
  static auto fields(auto& m) { return std::tie(m.hostname); }
};

// All the ports of loopback that lead to the gateway.
struct Forward {
  static constexpr std::uint8_t kType = 16;
  std::vector<std::uint16_t> ports;
  static auto fields(auto& m) { return std::tie(m.ports); }
};

// ---- From the guest

struct Resume {
  static constexpr std::uint8_t kType = 64;
  TaskId task = 0;
  std::string note;
  std::uint64_t offset = 0;         // output starts again here
  std::uint64_t input_pending = 0;  // credit in use
  bool has_had_input = false;
  bool takes_input = false;  // it runs, and neither side has closed that
  static auto fields(auto& m) {
    return std::tie(m.task, m.note, m.offset, m.input_pending, m.has_had_input, m.takes_input);
  }
};

struct Welcome {
  static constexpr std::uint8_t kType = 65;
  std::uint32_t version = kProtocolVersion;
  static auto fields(auto& m) { return std::tie(m.version); }
};

// A task that is refused has an Exit with no Started.
struct Started {
  static constexpr std::uint8_t kType = 66;
  TaskId task = 0;
  std::uint32_t pid = 0;  // of a command that could be run
  static auto fields(auto& m) { return std::tie(m.task, m.pid); }
};

struct Output {
  static constexpr std::uint8_t kType = 67;
  TaskId task = 0;
  std::uint64_t offset = 0;
  StreamId stream = StreamId::out;
  std::string_view data;
  static auto fields(auto& m) { return std::tie(m.task, m.offset, m.stream, m.data); }
};

struct InputAck {
  static constexpr std::uint8_t kType = 68;
  TaskId task = 0;
  std::uint64_t count = 0;
  bool closed = false;  // the task takes no more
  static auto fields(auto& m) { return std::tie(m.task, m.count, m.closed); }
};

enum class Ending : std::uint8_t { exited = 0, signaled = 1, timed_out = 2, failed = 3 };

// Follows all of the task's output.
struct Exit {
  static constexpr std::uint8_t kType = 69;
  TaskId task = 0;
  Ending ending = Ending::exited;
  std::uint8_t code = 0;  // by `ending`: the exit code, the signal, nothing, or an Errc
  std::string message;    // why it failed
  std::uint64_t duration_us = 0;
  std::uint64_t cpu_us = 0;
  std::uint64_t peak_memory = 0;
  bool alone = false;  // no process is left in the sandbox that could write
  // Only a deterministic command has these.
  std::uint64_t clock = 0;
  bool was_parallel = false;       // it had threads or processes side by side
  bool ran_out_of_memory = false;  // an isolate says so itself
  static auto fields(auto& m) {
    return std::tie(m.task, m.ending, m.code, m.message, m.duration_us, m.cpu_us, m.peak_memory, m.alone,
                    m.clock, m.was_parallel, m.ran_out_of_memory);
  }

  static Exit failure(Errc code, std::string_view why) {
    return {.ending = Ending::failed,
            .code = static_cast<std::uint8_t>(code),
            .message = std::string(why.substr(0, 1000))};
  }
};

// None of the task's processes is left.
struct Killed {
  static constexpr std::uint8_t kType = 70;
  TaskId task = 0;
  static auto fields(auto& m) { return std::tie(m.task); }
};

// A program in the sandbox wants to call the API.
struct Knock {
  static constexpr std::uint8_t kType = 71;
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// The processes that belong to no running task. It comes whenever that changes, and ahead of an Exit.
struct Census {
  static constexpr std::uint8_t kType = 72;
  std::vector<TaskId> lingering;  // tasks that have ended, and have left some behind
  bool has_strays = false;
  std::uint64_t out_of_memory_kills = 0;  // in a microVM, where the host cannot count them
  static auto fields(auto& m) { return std::tie(m.lingering, m.has_strays, m.out_of_memory_kills); }
  bool is_empty() const { return lingering.empty() && !has_strays; }
  bool operator==(const Census&) const = default;
};

struct Settled {
  static constexpr std::uint8_t kType = 73;
  bool is_empty = false;  // it has no task, no process and no file in memory, so a new guest would do as well
  static auto fields(auto& m) { return std::tie(m.is_empty); }
};

// ---- Records in the output of file operations, framed like messages

struct Attribute {
  std::string name;
  std::string value;
  static auto fields(auto& m) { return std::tie(m.name, m.value); }
};

struct FileInfo {
  static constexpr std::uint8_t kType = 96;
  std::string name;
  std::uint32_t mode = 0;  // st_mode
  std::uint64_t size = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint64_t modified_ms = 0;
  std::string link_target;
  bool leads_to_directory = false;
  // Only a survey has the rest.
  std::string path;
  std::string owner;
  std::string group;
  std::vector<Attribute> attributes;  // those in the user namespace
  std::string final_path;             // of what a link leads to, if that exists
  std::uint32_t final_mode = 0;
  static auto fields(auto& m) {
    return std::tie(m.name, m.mode, m.size, m.uid, m.gid, m.modified_ms, m.link_target, m.leads_to_directory,
                    m.path, m.owner, m.group, m.attributes, m.final_path, m.final_mode);
  }
};

enum class Change : std::uint8_t {
  ready = 0,
  created = 1,
  written = 2,
  removed = 3,
  attributes = 4,
  overflow = 5
};

struct FileEvent {
  static constexpr std::uint8_t kType = 97;
  Change change = Change::ready;
  std::string path;
  bool is_move = false;
  static auto fields(auto& m) { return std::tie(m.change, m.path, m.is_move); }
};

}  // namespace cubby::wire
