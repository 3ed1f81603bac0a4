// A request, checked against its operation.
#pragma once

#include "http/message.hpp"
#include "mock/validator.hpp"

namespace cubby::mock {

// An answer that is not a success. The message is for the caller and for the log.
class Refusal : public std::runtime_error {
 public:
  Refusal(unsigned status, const std::string& message) : std::runtime_error(message), status_(status) {}
  unsigned status() const { return status_; }

 private:
  unsigned status_;
};

// Its values have the types that their schemas give them.
struct Request {
  std::string method;
  Match match;
  const Operation* operation = nullptr;
  Json path = Json::object();
  Json query = Json::object();
  Json body;
  const Json* body_schema = nullptr;
  bool is_form = false;
};

// Fills in the values of a request whose operation is known, or throws a Refusal.
void read_request(Validator& validator, const http::Head& head, std::string_view body, Request& request);

// In lower case, and without its parameters.
std::string media_type_of(std::string_view content_type);
bool is_json(std::string_view media_type);
// `pattern` may end in a `*`.
bool is_media_type(std::string_view pattern, std::string_view media_type);

}  // namespace cubby::mock
