#pragma once

#include "mock/bundle.hpp"
#include "mock/mock.hpp"
#include "support.hpp"

namespace cubby::mock {

// A mock of a document in YAML.
struct Served {
  explicit Served(const std::string& yaml, Options given = {})
      : spec(to_text(parse_file("api.yaml", yaml))),
        options(std::move(given)),
        state(first_state(spec, options)) {}

  // A body that starts with a brace is JSON, and any other is a form.
  Reply send(const std::string& line, const std::string& body = "", http::Headers headers = {}) {
    http::Head head{.method = line.substr(0, line.find(' ')),
                    .target = line.substr(line.find(' ') + 1),
                    .headers = std::move(headers)};
    if (!body.empty() && head.count("content-type") == 0)
      head.set("content-type",
               body.starts_with('{') ? "application/json" : "application/x-www-form-urlencoded");
    return answer(spec, options, state, head, body);
  }

  Json expect(unsigned status, const std::string& line, const std::string& body = "") {
    const Reply reply = send(line, body);
    EXPECT_EQ(reply.status, status) << line << ": " << reply.body;
    EXPECT_TRUE(status >= 400 || reply.remark.empty()) << reply.remark;
    return reply.body.empty() ? Json() : Json::parse(reply.body);
  }

  Spec spec;
  Options options;
  State state;
};

inline Json yaml(const std::string& text) {
  return parse_file("value", text);
}

}  // namespace cubby::mock
