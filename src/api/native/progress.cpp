#include "api/native/progress.hpp"

#include "api/json_output.hpp"
#include "api/native/views.hpp"

namespace cubby::api {
namespace {

using build::Event;

constexpr const char* kLines = "application/x-ndjson";

std::string event_view(const Event& event) {
  if (event.kind == Event::Kind::layer) {
    return line({{"event", "layer"},
                 {"digest", event.text},
                 {"state", event.state},
                 {"done", event.done},
                 {"total", event.total}});
  }
  Json view{{"event", event.kind == Event::Kind::status ? "status" : "output"}};
  put_bytes(view, "text", event.text);
  return line(view);
}

Task<> send_events(Call& call, std::shared_ptr<build::Feed> feed) {
  const Download send = call.download(kLines);
  for (auto events = co_await feed->read(); !events.empty(); events = co_await feed->read()) {
    std::string lines;
    for (const Event& event : events) lines += event_view(event);
    const bool is_wanted = co_await send(std::move(lines));
    if (!is_wanted) feed->cancel();
  }
}

}  // namespace

Task<> answer_with_progress(Call& call, LongWork work) {
  const bool streams = call.exchange.head().get("accept").find(kLines) != std::string::npos;
  const build::Order order = call.engine.order(call.owner, streams);
  const auto watch = call.exchange.on_hang_up([&] { order.feed->cancel(); });
  TaskGroup sender;
  if (streams) sender.spawn("sending progress", send_events(call, order.feed));
  std::string last;
  std::exception_ptr failure;
  try {
    last = co_await work(order);
  } catch (const std::exception& error) {
    failure = std::current_exception();
    last = error_view(code_of(error), error.what());
  }
  order.feed->close();
  co_await sender.join();
  if (failure && !call.exchange.has_begun()) std::rethrow_exception(failure);
  if (!streams) co_return co_await call.reply(200, last);
  if (!failure) last = fmt::format("{{\"event\":\"result\",\"result\":{}}}\n", trim(last));
  if (!call.exchange.has_begun()) call.exchange.begin(200, kLines);
  co_await call.exchange.finish(last);
}

}  // namespace cubby::api
