// The replies that an operation describes.
#pragma once

#include "mock/generator.hpp"
#include "mock/request.hpp"

namespace cubby::mock {

struct Reply {
  unsigned status = 200;
  http::Headers headers;
  std::string content_type;
  std::string body;
  Millis delay{0};
  bool is_overridden = false;
  std::string remark;  // for the log: why it is a refusal, or may break its schema
};

// One that only the server may set.
bool is_framing_header(std::string_view name);

// What an operation says of its reply with one status, in the media type that suits the caller best.
class Response {
 public:
  // Status 0 stands for its first success. `operation` may be null.
  Response(Validator& validator, const Operation* operation, unsigned status, std::string_view accept);

  unsigned status() const { return status_; }
  bool is_described() const { return !definition_->is_null(); }
  Schemas schemas() const { return {&at(*media_, "schema")}; }

  // Its example, by name or else the first that suits its schema, or a value that is made up.
  Reply sample(std::string_view example, Dice dice) const;
  // With all of `wanted` that its schema allows.
  Reply shaped(const Json& wanted, Generator::Fullness fullness, Dice dice) const;
  // The message goes where its schema has a likely place for it.
  Reply failure(const std::string& message, Dice dice) const;

 private:
  Reply with_body(const std::optional<Json>& body, Dice dice) const;

  Validator& validator_;
  unsigned status_;
  const Json* definition_ = &nothing();
  const Json* media_ = &nothing();
  std::string content_type_;
};

}  // namespace cubby::mock
