#include "http/relay.hpp"

#include <deque>

#include "async/alarm.hpp"
#include "async/condition.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::http {
namespace {

constexpr std::size_t kMaxPipelined = 64;
constexpr unsigned kSwitching = 101;
constexpr unsigned kTimedOut = 408;

class Relay {
 public:
  Relay(Reader& client, Stream& server, const Editor& editor, Traffic& traffic)
      : client_(client), server_(server), editor_(editor), traffic_(traffic) {}

  Task<bool> run() {
    TaskGroup responses;
    responses.spawn("relaying responses", answer());
    const std::exception_ptr failure = co_await attempt(pass_requests());
    if (failure && is_in_body_) cut();
    if (failure || keeps_one_) {
      while (!unanswered_.empty() && !has_ended_) co_await changed_.wait();
      is_leaving_ = !has_ended_;
      server_.stream().close();
    }
    co_await responses.join();
    if (failure && is_leaving_) std::rethrow_exception(failure);
    co_return is_leaving_;
  }

 private:
  struct Asked {
    bool is_head = false;
    bool may_switch = false;
  };

  void cut() {
    has_ended_ = true;
    client_.stream().abort();
    server_.stream().abort();
  }

  Task<> pass_requests() {
    for (bool has_one = true; has_one && !has_ended_; has_one = co_await client_.next(Kind::request)) {
      Head& head = client_.head();
      keeps_one_ = !editor_.on_request(head);
      if (keeps_one_) co_return;
      // HTTP/2 would hide the heads from then on. A server may always decline it.
      if (head.count("http2-settings") > 0 || to_lower(head.get("upgrade")).find("h2") != std::string::npos) {
        head.remove("upgrade");
      }
      const Asked asked{.is_head = head.method == "HEAD", .may_switch = head.count("upgrade") > 0};
      unanswered_.push_back(asked);
      is_in_body_ = true;
      const Copied result =
          co_await client_.pass_on(server_.stream(), traffic_.sent, editor_.on_request_body);
      is_in_body_ = false;
      if (result == Copied::source_broke) cut();
      if (result != Copied::all) co_return;

      // What follows an upgrade is a request only if the server declines.
      const std::size_t room = asked.may_switch ? 1 : kMaxPipelined;
      while (unanswered_.size() >= room && !has_ended_) co_await changed_.wait();
      if (has_switched_) co_return co_await pour_rest(client_, server_.stream(), traffic_.sent);
    }
    if (client_.stream().is_broken()) {
      server_.stream().abort();
    } else {
      co_await server_.stream().end_writing();
    }
  }

  static Task<> pour_rest(Reader& from, Stream& to, std::uint64_t& count) {
    const std::string early = from.take_input();
    count += early.size();
    co_await to.write_all(early);
    co_await pour(from.stream(), to, count);
  }

  // False if the server's stream did not end in order.
  Task<bool> pass_responses() {
    while (!has_switched_) {
      const bool has_more = co_await server_.has_input();
      if (!has_more) co_return !server_.stream().is_broken();
      // A server may speak before it closes an idle connection.
      const Asked asked = unanswered_.empty() ? Asked() : unanswered_.front();
      const Kind kind = asked.is_head ? Kind::response_to_head : Kind::response;
      if (!co_await server_.next(kind)) co_return false;
      Head& head = server_.head();
      if (head.status == kSwitching && !asked.may_switch) co_return false;
      // Behind a proxy that pools connections, it could pass for the answer to another client.
      if (unanswered_.empty() && head.status != kTimedOut) co_return false;
      const Reader::Filter filter = editor_.on_response(head);
      const bool is_the_last = server_.runs_to_the_end() || unanswered_.empty();
      const Copied result = co_await server_.pass_on(client_.stream(), traffic_.received, filter);
      if (result != Copied::all || is_the_last) co_return result == Copied::all;
      has_switched_ = head.status == kSwitching;
      if ((head.status >= 200 || has_switched_) && !unanswered_.empty()) unanswered_.pop_front();
      changed_.notify();
    }
    co_await pour_rest(server_, client_.stream(), traffic_.received);
    co_return true;
  }

  Task<> answer() {
    bool is_orderly = false;
    try {
      is_orderly = co_await pass_responses();
    } catch (const Error&) {
      is_orderly = false;  // a malformed response
    }
    if (is_leaving_ || has_switched_) co_return;
    has_ended_ = true;
    changed_.notify();
    if (is_orderly) co_return co_await client_.stream().end_writing_as(server_.stream());
    server_.stream().abort();
    co_await break_off(client_.stream());
  }

  Reader& client_;
  Reader server_;
  const Editor& editor_;
  Traffic& traffic_;
  std::deque<Asked> unanswered_;
  Condition changed_;
  bool is_in_body_ = false;
  bool keeps_one_ = false;
  bool has_switched_ = false;
  bool has_ended_ = false;   // no more responses will come
  bool is_leaving_ = false;  // the server is dropped, and the client stays
};

}  // namespace

Task<bool> relay(Reader& client, Stream& server, const Editor& editor, Traffic& traffic) {
  Relay relay(client, server, editor, traffic);
  co_return co_await relay.run();
}

Task<> see_off(Stream& client, std::string response) {
  const Alarm alarm(Clock::now() + std::chrono::seconds(1), [&] { client.close(); });
  co_await client.write_all(response);
  co_await client.end_writing();
  std::string unread;
  while (co_await client.receive(unread)) unread.clear();
}

}  // namespace cubby::http
