#include "api/e2b/rpc.hpp"

#include <algorithm>

#include "async/alarm.hpp"

namespace cubby::api::e2b {
namespace {

constexpr const char* kStreamType = "application/connect+json";
// Its frames have the form of our own, with flags for the kind.
constexpr wire::FrameKind kPlain{0};
constexpr wire::FrameKind kLast{2};

std::pair<const char*, unsigned> code_and_status(Errc code) {
  switch (code) {
    case Errc::invalid_argument:
    case Errc::too_large:
      return {"invalid_argument", 400};
    case Errc::not_found:
      return {"not_found", 404};
    case Errc::already_exists:
      return {"already_exists", 409};
    case Errc::conflict:
    case Errc::no_space:
      return {"failed_precondition", 400};
    case Errc::permission_denied:
      return {"permission_denied", 403};
    case Errc::unauthenticated:
      return {"unauthenticated", 401};
    case Errc::unsupported:
      return {"unimplemented", 501};
    case Errc::unavailable:
      return {"unavailable", 503};
    default:
      return {"internal", 500};
  }
}

void append_message(std::string& output, const Json& message, wire::FrameKind flags = kPlain) {
  wire::append_stream_frame(output, flags, line(message));
}

Json error_json(std::string_view code, std::string_view message) {
  return {{"code", code}, {"message", message}};
}

}  // namespace

Task<> refuse_call(http::Exchange& exchange, Errc code, std::string_view message) {
  const auto [name, status] = code_and_status(code);
  if (!exchange.head().get("content-type").starts_with(kStreamType))
    return exchange.respond(status, kJson, line(error_json(name, message)));
  std::string body;
  append_message(body, {{"error", error_json(name, message)}}, kLast);
  return exchange.respond(200, kStreamType, std::move(body));
}

Task<std::optional<JsonInput>> RpcStream::next() {
  while (true) {
    if (const auto frame = input_.next()) {
      if (frame->kind != kPlain) fail(Errc::unsupported, "a message must be plain, uncompressed JSON");
      co_return JsonInput::parse(frame->payload);
    }
    const std::string more = co_await exchange_.read();
    if (more.empty() && input_.in_mid_frame()) fail(Errc::invalid_argument, "a message was cut short");
    if (more.empty()) co_return std::nullopt;
    input_.feed(more);
  }
}

Task<JsonInput> RpcStream::only() {
  std::optional<JsonInput> first = co_await next();
  const std::optional<JsonInput> second = co_await next();
  if (!first || second) fail(Errc::invalid_argument, "this call takes one message");
  co_return std::move(*first);
}

std::optional<Millis> RpcStream::timeout() const {
  const auto count = parse_number<Millis::rep>(exchange_.head().get("connect-timeout-ms")).value_or(0);
  return count > 0 ? std::optional(std::min(Millis(count), kMaxDuration)) : std::nullopt;
}

void RpcStream::add(const Json& message) {
  append_message(output_, message);
}

Task<> RpcStream::flush() {
  const auto turn = co_await writing_.enter();
  if (!exchange_.has_begun()) exchange_.begin(200, kStreamType);
  co_await exchange_.write(std::exchange(output_, {}));
}

Task<> RpcStream::keep_alive(Json message) {
  constexpr unsigned kUsualSeconds = 50;
  const auto asked = parse_number<unsigned>(exchange_.head().get("keepalive-ping-interval"));
  const std::chrono::seconds gap(std::clamp(asked.value_or(kUsualSeconds), 1U, 3600U));
  while (!has_ended_) {
    co_await ended_.wait_until(Clock::now() + gap);
    // A call fails if anything comes before its first event.
    if (has_ended_ || !exchange_.has_begun()) continue;
    add(message);
    co_await flush();
  }
}

Task<> RpcStream::answer(Task<> body, std::function<void()> cancel, Json keep_alive_message) {
  const auto watch = exchange_.on_hang_up(cancel);
  const Alarm alarm(Clock::now() + timeout().value_or(kMaxDuration), cancel);
  TaskGroup pings;
  pings.spawn("keeping a stream alive", keep_alive(std::move(keep_alive_message)));
  const std::exception_ptr failure = co_await attempt(std::move(body));
  has_ended_ = true;
  ended_.notify();
  co_await pings.join();

  Json last = Json::object();
  if (is_late_ || alarm.has_rung())
    last["error"] = error_json("deadline_exceeded", "the time limit was reached");
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Error& error) {
    if (!exchange_.has_begun()) throw;
    last["error"] = error_json(code_and_status(error.code()).first, error.what());
  }
  if (is_broken_) co_return co_await flush();
  append_message(output_, last, kLast);
  if (!exchange_.has_begun()) exchange_.begin(200, kStreamType);
  co_await exchange_.finish(std::exchange(output_, {}));
}

}  // namespace cubby::api::e2b
