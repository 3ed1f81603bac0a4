// One mock of one environment. It is read from the store when it is first needed, and each change is in the
// catalog before its reply is sent.
#pragma once

#include <deque>

#include "engine/environments/environments.hpp"
#include "mock/mock.hpp"

namespace cubby::engine {

class MockService {
 public:
  struct Logged {
    std::uint64_t number = 0;
    WallTime time;
    std::string caller;
    std::string request;  // its method and target
    std::string body;     // the start of it
    unsigned status = 0;
    std::string remark;
    bool is_overridden = false;

    std::string text() const;
  };
  using IsStale = std::function<bool()>;

  MockService(Environments& all, const Environment& environment, const ServicePlan& plan)
      : all_(all), environment_(environment), plan_(plan) {}

  // Nothing if the request is stale by the time of its turn.
  Task<std::optional<mock::Reply>> answer(std::string caller, http::Head head, std::string body,
                                          IsStale is_stale);
  void note(const std::string& caller, const http::Head& head, std::string_view body,
            const mock::Reply& reply);
  // The latest requests since the daemon started, oldest first.
  const std::deque<Logged>& log() const { return log_; }

  // While it is held, no request is answered.
  Task<Turnstile::Turn> turn() { return turns_.enter(); }
  // These two need the turn. After the second, it goes on from what the store then has.
  Task<mock::State> state();
  void forget_state() { state_.reset(); }
  void use(std::shared_ptr<const mock::Spec> spec);

 private:
  Task<> load_spec();
  Task<mock::State*> load_state();

  Environments& all_;
  const Environment& environment_;
  const ServicePlan& plan_;
  std::shared_ptr<const mock::Spec> spec_;
  std::unique_ptr<mock::State> state_;
  std::deque<Logged> log_;
  Turnstile turns_;
};

// Trees that have a file for each mock.
Task<store::Pin> store_texts(sandbox::Vault& vault, std::map<std::string, std::string> texts);
Task<store::Pin> store_states(sandbox::Vault& vault, std::map<std::string, mock::State> states);
// It blocks.
mock::State read_state(sandbox::Vault& vault, const store::Hash& tree, const std::string& name);

}  // namespace cubby::engine
