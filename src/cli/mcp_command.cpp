// mcp: the Model Context Protocol on stdin and stdout.
//
// Each request has a process of its own. So calls run side by side, whatever one prints cannot get among the
// messages, and cancelling one is ending its process: the daemon then sees it go, and ends its job.
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/mcp_exchange.hpp"
#include "cli/tiers.hpp"

namespace cubby::cli {
namespace {

constexpr std::size_t kMaxMessage = 4_MiB;
// A longer message is still read for its id, without which its client would wait for ever.
constexpr std::size_t kMaxRead = 64_MiB;
constexpr std::size_t kMaxRequests = 64;
constexpr int kInternalError = -32603;
constexpr int kInvalidRequest = -32600;

std::string error_line(const Json& id, int code, std::string_view message) {
  const Json error{
      {"jsonrpc", "2.0"}, {"id", id}, {"error", {{"code", code}, {"message", printable(message)}}}};
  return error.dump() + "\n";
}

// Null unless it is a string or a number, which is all that is safe to copy.
Json member_of(const Json& object, const char* name) {
  return object.contains(name) && object[name].is_primitive() ? object[name] : Json();
}

class Server {
 public:
  explicit Server(const Arguments& flags) : exchange_(flags) {}

  // Until stdin has ended, and all is answered.
  void run() {
    while (reads_ || !requests_.empty()) {
      std::vector<pollfd> waits{{.fd = reads_ ? STDIN_FILENO : -1, .events = POLLIN}};
      for (const Request& request : requests_) waits.push_back({.fd = request.pipe.get(), .events = POLLIN});
      check(retry([&] { return ::poll(waits.data(), waits.size(), -1); }), "wait for a message");
      std::size_t at = 0;
      requests_.remove_if(
          [&](Request& request) { return waits[++at].revents != 0 && has_finished(request); });
      if (waits[0].revents != 0) read_input();
    }
  }

 private:
  struct Request {
    Json id;
    Process process;
    Fd pipe;
    std::string answer;
    bool is_cancelled = false;
  };

  void read_input() {
    const std::size_t count = read_some(STDIN_FILENO, buffer_, "stdin");
    reads_ = count > 0;
    std::string_view fresh = reads_ ? std::string_view(buffer_.data(), count) : "\n";
    while (!fresh.empty()) {
      const auto [part, rest] = cut(fresh, '\n');
      if (line_.size() <= kMaxRead) line_ += part;
      if (part.size() < fresh.size()) take(std::exchange(line_, {}));
      fresh = rest;
    }
  }

  void take(const std::string& line) {
    if (trim(line).empty()) return;
    const Json message = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    const Json id = member_of(message, "id");
    if (line.size() > kMaxMessage)
      return print(
          error_line(id, kInvalidRequest, fmt::format("a message can have {}", format_size(kMaxMessage))));
    const Json method = member_of(message, "method");
    if (method == "notifications/cancelled" && message.contains("params"))
      cancel(member_of(message["params"], "requestId"));
    if (method.is_string() && !message.contains("id")) return;
    if (requests_.size() >= kMaxRequests)
      return print(
          error_line(id, kInternalError, fmt::format("{} calls are under way already", kMaxRequests)));
    start(id, line);
  }

  void cancel(const Json& id) {
    for (Request& request : requests_) {
      if (id.is_null() || request.id != id) continue;
      request.is_cancelled = true;
      request.process.signal(SIGTERM);
    }
  }

  void start(const Json& id, const std::string& line) {
    Pipe pipe = make_pipe();
    const pid_t parent = ::getpid();
    const pid_t child = check(::fork(), "start a process");
    if (child == 0) ::_exit(serve_in_child(parent, id, line, pipe.write.get()));
    requests_.push_back({.id = id, .process = Process::open(child), .pipe = std::move(pipe.read)});
  }

  int serve_in_child(pid_t parent, const Json& id, const std::string& line, int pipe) const noexcept {
    try {
      std::ignore = std::signal(SIGTERM, SIG_DFL);
      if (::prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || ::getppid() != parent) return 1;
      close_other_fds({&pipe, 1});
      check(::dup2(open_at(AT_FDCWD, "/dev/null", O_RDONLY).get(), STDIN_FILENO), "close stdin");
      check(::dup2(STDERR_FILENO, STDOUT_FILENO), "close stdout");
      std::string answer;
      try {
        answer = exchange_.answer(line);
      } catch (const std::exception& error) {
        answer = error_line(id, kInternalError, error.what());
      }
      write_all(pipe, answer, "the answer");
      return 0;
    } catch (const std::exception&) {
      return 1;
    }
  }

  bool has_finished(Request& request) {
    const std::size_t count = read_some(request.pipe.get(), buffer_, "an answer");
    request.answer.append(buffer_.data(), count);
    if (count > 0) return false;
    const bool has_answered = request.process.reap() == 0;
    if (!request.is_cancelled)
      print(has_answered ? request.answer : error_line(request.id, kInternalError, "the call was cut off"));
    return true;
  }

  McpExchange exchange_;
  std::list<Request> requests_;
  std::vector<char> buffer_ = std::vector<char>(64_KiB);
  std::string line_;
  bool reads_ = true;
};

void warn_of_shared_kernel(const Arguments& arguments) {
  try {
    std::string tier = arguments.find("--isolation").value_or("");
    for (const Json& pool : arguments.has("--pool") ? call_on(Fd(), "GET", "/v1/pools", "") : Json::array()) {
      if (pool.at("name") == arguments.get("--pool")) tier = pool.at("isolation");
    }
    if (tier.empty() || tier == "microvm") {
      const Json daemon = call_on(Fd(), "GET", "/v1/daemon", "");
      if (tier.empty()) tier = daemon.value("default_isolation", "container");
      if (is_emulated(daemon, tier)) say("microVMs are emulated here, which is no security boundary");
    }
    if (tier == "container") say(kSharedKernel);
  } catch (const Error&) {
    return;  // the first call tells the model what is wrong
  }
}

}  // namespace

int mcp_command(const Arguments& arguments) {
  Server server(arguments);
  if (::isatty(STDIN_FILENO) != 0) say("this speaks MCP on stdin and stdout; have your agent start it");
  warn_of_shared_kernel(arguments);
  // A parent that ignores it would have our children reaped for us.
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  server.run();
  return 0;
}

}  // namespace cubby::cli
