#include "api/native/job_relay.hpp"

#include "api/native/views.hpp"
#include "engine/past.hpp"

namespace cubby::api {
namespace {

using wire::FrameKind;

constexpr Millis kHeadDelay(2);

Task<> forward_input(RequestBody& body, Relay& relay) {
  sandbox::Job& job = *relay.job;
  if (relay.input) {
    const bool is_taken = co_await job.task()->write_input(std::move(*relay.input), &relay.client_done);
    if (is_taken || !relay.owns_input) job.close_input();
    co_return;
  }
  while (auto data = co_await body.read_input()) {
    if (relay.ignores_input) continue;
    if (data->empty()) {
      job.close_input();
    } else if (!job.takes_input() ||
               !co_await job.task()->write_input(std::move(*data), &relay.client_done)) {
      co_return;
    }
  }
}

// However the client's input ends, a job that waits for more must not wait for ever.
Task<> pump_input(RequestBody& body, Relay& relay) {
  co_await attempt(forward_input(body, relay));
  if (relay.owns_input) relay.job->lose_input(/*was_promised=*/relay.input.has_value());
}

std::string frames_of(const std::vector<sandbox::OutputPiece>& pieces) {
  std::string frames;
  for (const sandbox::OutputPiece& piece : pieces) {
    if (piece.skipped > 0) wire::append_stream_frame(frames, FrameKind::gap, gap_view(piece.skipped));
    if (piece.data.empty()) continue;
    wire::append_stream_frame(frames, piece.stream == wire::StreamId::out ? FrameKind::out : FrameKind::err,
                              piece.data);
  }
  return frames;
}

Task<> send_output(http::Exchange& exchange, Relay& relay, bool as_frames) {
  const auto watch = exchange.on_hang_up([&] { relay.output->cancel(); });
  Capture capture;
  // The head has the ids that the client needs to signal the job, and lets its input begin. Without input, a
  // moment's wait often spares the client one wake-up.
  const auto& task = relay.job->task();
  bool connected = true;
  if (task && !relay.job->takes_input()) co_await task->ended_by(Clock::now() + kHeadDelay);
  if (task && !task->has_ended()) connected = co_await exchange.write("");
  while (connected) {
    const std::vector<sandbox::OutputPiece> pieces = co_await relay.output->next();
    if (pieces.empty()) break;
    if (as_frames) {
      connected = co_await exchange.write(frames_of(pieces));
      continue;
    }
    for (const sandbox::OutputPiece& piece : pieces) {
      (piece.stream == wire::StreamId::out ? capture.out : capture.err).append(piece.data);
      capture.not_kept += piece.skipped;
    }
  }
  if (!connected || relay.output->cancelled()) co_return;

  co_await relay.job->finished();
  if (!as_frames) capture.changes = co_await engine::changes_of(relay.sandbox, relay.job);
  if (relay.before_result) relay.before_result();
  std::string result = job_view(*relay.sandbox, relay.job->record(), as_frames ? nullptr : &capture);
  if (as_frames) wire::append_stream_frame(result, FrameKind::result, std::exchange(result, {}));
  co_await exchange.finish(std::move(result));
}

}  // namespace

bool accepts_frames(const Call& call) {
  return call.exchange.head().get("accept").find(wire::kStreamMediaType) != std::string::npos;
}

Task<> relay_job(Call& call, RequestBody& body, Relay& relay) {
  http::Exchange& exchange = call.exchange;
  const bool as_frames = accepts_frames(call);
  exchange.add_header("Cubby-Sandbox", relay.sandbox->record().name);
  exchange.add_header("Cubby-Job", relay.job->record().id);
  exchange.begin(200, as_frames ? std::string(wire::kStreamMediaType) : "application/json");

  TaskGroup pump;
  pump.spawn("a job's input", pump_input(body, relay));
  const std::exception_ptr failure = co_await attempt(send_output(exchange, relay, as_frames));

  relay.output.reset();
  relay.client_done = true;
  exchange.stop_reading();
  if (relay.job->task()) relay.job->task()->wake();
  co_await pump.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cubby::api
