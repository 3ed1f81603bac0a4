// How a mock departs from its document. These are stored, so fields are only added at the end.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace cubby::mock {

struct Named {
  std::string name;
  std::string text;
  static auto fields(auto& m) { return std::tie(m.name, m.text); }
};

// The first that applies to a request counts.
struct Override {
  std::string method;        // empty for any
  std::string path;          // empty for any; a segment that is `*` or {in braces} stands for any one
  std::uint64_t status = 0;  // 0 for that of a success
  std::string body;          // JSON, or empty for what the document describes
  std::vector<Named> headers;
  std::uint64_t delay_ms = 0;
  std::uint64_t per_million = 1'000'000;  // of the requests that match
  std::uint64_t times = 0;                // only for so many of the first; 0 for all
  static auto fields(auto& m) {
    return std::tie(m.method, m.path, m.status, m.body, m.headers, m.delay_ms, m.per_million, m.times);
  }
};

struct Options {
  bool is_stateful = false;
  std::uint64_t seed = 0;
  std::vector<Named> data;  // a collection's path, and an object as JSON
  std::vector<Override> overrides;
  // The data is in the first state by then.
  static auto fields(auto& m) { return std::tie(m.is_stateful, m.seed, m.overrides); }
};

}  // namespace cubby::mock
