#include "api/native/api.hpp"
#include "api/native/views.hpp"
#include "base/text.hpp"
#include "engine/past.hpp"

namespace cubby::api {
namespace {

using wire::Operation;

// An operation, and the sandbox that it needs alive.
struct Running {
  engine::SandboxPtr sandbox;
  std::unique_ptr<sandbox::FileOperation> operation;
};

std::string recursion(const Call& call) {
  return std::string(call.query_flag("recursive") ? wire::kRecursive : "");
}

Task<Running> start(Call& call, Operation operation, std::string option = "") {
  Running running{.sandbox = call.sandbox()};
  sandbox::FileRequest request{.operation = operation,
                               .path = call.required_query("path"),
                               .options = {std::move(option)},
                               .user = call.query("user").value_or("root")};
  running.operation = co_await running.sandbox->start_file_operation(std::move(request));
  call.warn(running.sandbox->take_notice());
  co_return running;
}

// Gives the operation's output, from the live files or from those of the checkpoint `at`.
Task<> read_output(Call& call, Operation operation, std::string option, Download output) {
  if (const auto at = call.query("at")) {
    if (call.query("user"))
      fail(Errc::invalid_argument, "a checkpoint's files are read as root, so `at` takes no `user`");
    const engine::SandboxPtr sandbox = call.sandbox();
    const sandbox::Timeline timeline = sandbox->timeline();
    sandbox::Moment moment = co_await timeline.find(*at);
    co_return co_await engine::read_past(call.engine.vault(), sandbox->ground(), std::move(moment), operation,
                                         call.required_query("path"), output);
  }
  const Running running = co_await start(call, operation, std::move(option));
  const auto watch = call.exchange.on_hang_up([&] { running.operation->cancel(); });
  for (std::string part = co_await running.operation->read(); !part.empty();
       part = co_await running.operation->read()) {
    if (!co_await output(std::move(part))) break;
  }
}

Task<> download(Call& call, Operation operation, std::string content_type,
                std::function<std::string(std::string)> convert = nullptr, std::string option = "") {
  const Download send = call.download(content_type);
  const Download output = [&](std::string part) {
    return send(convert ? convert(std::move(part)) : std::move(part));
  };
  co_await read_output(call, operation, std::move(option), output);
  co_await call.end_download(content_type);
}

Task<bool> answer_with(bool wants_more) {
  co_return wants_more;
}

// Turns a stream of the guest's records into lines of JSON.
template <wire::Message Record>
std::function<std::string(std::string)> as_lines(std::string (*view)(const Record&)) {
  return [view, records = wire::FrameReader(wire::kMaxMessageFromGuest)](const std::string& bytes) mutable {
    records.feed(bytes);
    std::string lines;
    while (const auto record = records.next()) lines += view(wire::decode<Record>(record->payload));
    return lines;
  };
}

Task<> upload(Call& call, Running running) {
  const Upload body = [&] { return call.exchange.read(); };
  co_await running.operation->upload(body);
  co_await call.reply_done();
}

Task<> perform(Call& call, Operation operation, std::string option) {
  const Running running = co_await start(call, operation, std::move(option));
  co_await running.operation->finish();
  co_await call.reply_done();
}

Task<> read_file(Call& call) {
  return download(call, Operation::read, "application/octet-stream");
}

Task<> write_file(Call& call) {
  const std::string mode = call.query("mode").value_or("");
  if (!mode.empty() && parse_number<unsigned>(mode, 8).value_or(010000) > 07777) {
    fail(Errc::invalid_argument, "the query parameter mode must be octal, such as 644");
  }
  Running running = co_await start(call, Operation::write, mode);
  co_await upload(call, std::move(running));
}

Task<> list_files(Call& call) {
  return download(call, Operation::list, "application/x-ndjson", as_lines(file_view));
}

Task<> stat_file(Call& call) {
  const auto convert = as_lines(file_view);
  std::string view;
  const Download collect = [&](std::string part) {
    return answer_with((view = convert(std::move(part))).empty());
  };
  co_await read_output(call, Operation::stat, "", collect);
  if (view.empty()) fail(Errc::internal, "the guest did not describe the file");
  co_await call.reply(200, std::move(view));
}

Task<> watch_files(Call& call) {
  return download(call, Operation::watch, "application/x-ndjson", as_lines(file_event_view), recursion(call));
}

Task<> remove_file(Call& call) {
  return perform(call, Operation::remove, recursion(call));
}

Task<> move_file(Call& call) {
  return perform(call, Operation::move, sandbox::sandbox_path(call.required_query("to")));
}

Task<> make_directory(Call& call) {
  return perform(call, Operation::make_directory, "");
}

Task<> read_archive(Call& call) {
  return download(call, Operation::pack, "application/x-tar");
}

Task<> write_archive(Call& call) {
  Running running = co_await start(call, Operation::unpack);
  co_await upload(call, std::move(running));
}

}  // namespace

std::vector<Route> file_routes() {
  return {{"GET", "/v1/sandboxes/{sandbox}/files", read_file, {"path", "user", "at"}},
          {"PUT", "/v1/sandboxes/{sandbox}/files", write_file, {"path", "user", "mode"}},
          {"DELETE", "/v1/sandboxes/{sandbox}/files", remove_file, {"path", "user", "recursive"}},
          {"GET", "/v1/sandboxes/{sandbox}/files/list", list_files, {"path", "user", "at"}},
          {"GET", "/v1/sandboxes/{sandbox}/files/stat", stat_file, {"path", "user", "at"}},
          {"GET", "/v1/sandboxes/{sandbox}/files/watch", watch_files, {"path", "user", "recursive"}},
          {"POST", "/v1/sandboxes/{sandbox}/files/move", move_file, {"path", "user", "to"}},
          {"POST", "/v1/sandboxes/{sandbox}/files/mkdir", make_directory, {"path", "user"}},
          {"GET", "/v1/sandboxes/{sandbox}/archive", read_archive, {"path", "user", "at"}},
          {"PUT", "/v1/sandboxes/{sandbox}/archive", write_archive, {"path", "user"}}};
}

}  // namespace cubby::api
