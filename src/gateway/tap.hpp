// Records the exchanges of one connection, as the sandbox sees them: a request before it has its credentials,
// and a response after they have been masked.
#pragma once

#include <deque>

#include "http/reader.hpp"
#include "replay/tape.hpp"

namespace cubby::gateway {

class Tap {
 public:
  Tap(std::shared_ptr<replay::Tape> tape, std::string origin, bool is_secure)
      : tape_(std::move(tape)), origin_(std::move(origin)), is_secure_(is_secure) {}

  void on_request(const http::Head& request);
  http::Reader::Filter request_filter();
  // Returns a filter that follows `mask`.
  http::Reader::Filter on_response(const http::Head& response, http::Reader::Filter mask);

 private:
  std::shared_ptr<replay::Tape> tape_;
  std::string origin_;
  bool is_secure_;
  std::shared_ptr<replay::ExchangeTake> asking_;
  std::deque<std::shared_ptr<replay::ExchangeTake>> unanswered_;
};

}  // namespace cubby::gateway
