// HTTP between one client and one server. Requests and responses flow apart, as in a tunnel, so pipelining,
// early answers, half-closing and upgrades pass through; but each head is checked, and written anew.
#pragma once

#include "http/reader.hpp"

namespace cubby::http {

// Its calls may change a head, but not how the body is framed.
struct Editor {
  // False to keep the request back, which ends the relay once the earlier ones are answered.
  std::function<bool(Head&)> on_request;
  // It returns the filter of the response's body, if any.
  std::function<Reader::Filter(Head&)> on_response;
  // If any, it sees the body of each request.
  Reader::Filter on_request_body;
};

// `client` has its first head. True if it has one that was kept back, and can go on; otherwise both streams
// are finished. It throws when a request is malformed, and the client can then still be told so.
Task<bool> relay(Reader& client, Stream& server, const Editor& editor, Traffic& traffic);

// Sends any last response, and waits a moment for the client to read it: closing a TCP connection that has
// unread input resets it.
Task<> see_off(Stream& client, std::string response = "");

}  // namespace cubby::http
