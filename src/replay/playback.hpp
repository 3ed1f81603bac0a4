// Stands in for the network, with a recording's answers. Each is given once, and equal requests get theirs in
// the order in which they were recorded.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "async/condition.hpp"
#include "http/reader.hpp"
#include "replay/script.hpp"

namespace cubby::replay {

class Playback {
 public:
  struct Miss {
    std::string request;
    std::string hint;
  };

  // Blocks.
  explicit Playback(std::shared_ptr<const Script> script);

  // Only what was recorded during these steps is given from now on, so that a request which is new to one
  // step cannot take the answer of another.
  void set_steps(std::uint64_t first, std::uint64_t last);
  // The first request that had no answer.
  const std::optional<Miss>& miss() const { return miss_; }
  std::function<void()> on_miss;

  // A request that may have changed something, which that step made by that time and has not made again; or
  // empty.
  std::string unsent(std::uint64_t step, std::uint64_t time_us) const;

  // For a new connection, and again once it has TLS. Throws as the recorded one failed, if it did.
  void connect(const std::string& origin, bool is_secure);
  // Throws, and notes a miss.
  [[noreturn]] void refuse_opaque(const std::string& origin);
  // Answers the request whose head the client has just sent, or throws. False if the connection then ends.
  Task<bool> answer(http::Reader& client, std::string origin, bool is_secure, Traffic& traffic);

 private:
  using Queue = std::deque<const Script::Item*>;

  const Script::Item* next_in(Queue& queue) const;
  std::string hint_for(const Exchange& asked, const http::Head& request) const;
  [[noreturn]] void refuse(std::string request, std::string hint);
  Task<bool> send(Stream& client, const Script::Item& item, http::Head request, Traffic& traffic) const;

  std::shared_ptr<const Script> script_;
  std::map<std::string, Queue> by_request_;
  std::map<std::string, Queue> by_origin_;
  std::set<const Script::Item*> given_;
  std::multimap<std::uint64_t, const Script::Item*> changes_;  // by step
  std::uint64_t first_step_ = 0;
  std::uint64_t last_step_ = kMaxSize;
  std::optional<Miss> miss_;
};

}  // namespace cubby::replay
