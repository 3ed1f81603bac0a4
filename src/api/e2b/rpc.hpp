// The Connect protocol, with JSON, as a sandbox's own daemon speaks it. A unary call is plain JSON both ways.
// In a stream each message has a byte of flags and its length in front, and the last says how the call ended.
#pragma once

#include "api/e2b/api.hpp"
#include "api/json_output.hpp"
#include "wire/stream_frames.hpp"

namespace cubby::api::e2b {

// The answer to a call that has failed before any other began.
Task<> refuse_call(http::Exchange& exchange, Errc code, std::string_view message);

class RpcStream {
 public:
  explicit RpcStream(http::Exchange& exchange) : exchange_(exchange) {}

  // Nothing at the end of the request.
  Task<std::optional<JsonInput>> next();
  // For a request of one message.
  Task<JsonInput> only();
  std::optional<Millis> timeout() const;

  // Runs `body`, which sends the answer's messages, and then says how it ended. `cancel` must make it return:
  // that is called if the client leaves, or its time is up. The client is sent the other now and then.
  Task<> answer(Task<> body, std::function<void()> cancel, Json keep_alive_message);
  void add(const Json& message);
  Task<> flush();
  // These two change how it ends: as the client's time being up, or with the connection.
  void time_out() { is_late_ = true; }
  void break_off() { is_broken_ = true; }

 private:
  Task<> keep_alive(Json message);

  http::Exchange& exchange_;
  wire::StreamFrameReader input_;
  std::string output_;
  Turnstile writing_;
  Condition ended_;
  bool has_ended_ = false;
  bool is_late_ = false;
  bool is_broken_ = false;
};

}  // namespace cubby::api::e2b
