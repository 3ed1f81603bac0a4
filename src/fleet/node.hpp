// This daemon among others: its bucket if it has one, and its fleet if it is in one. It says where a request
// is to be served, and brings here what is to be served here.
#pragma once

#include "bucket/collection.hpp"
#include "fleet/commons.hpp"
#include "fleet/link.hpp"
#include "fleet/quotas.hpp"
#include "fleet/settings.hpp"
#include "http/exchange.hpp"

namespace cubby::fleet {

// What a request is about. It may give a name or an id, and not say which.
struct Subject {
  std::optional<Name> name;
  std::string id;

  static Subject named(Kind kind, const std::string& owner, std::string_view given);
};

struct Errand {
  std::vector<Subject> subjects;  // the first that exists counts
  std::vector<Subject> needs;     // they must all be on its node. A space that is nowhere is made.

  bool only_looks = false;  // so what is only in the bucket stays there
  // Whether it may have what only the bucket has. By default it may.
  std::function<bool(const Summary&)> admits;
  // With none of those: it may be served anywhere, or where all others with this text are.
  bool is_new = false;
  std::string affinity;
  bool needs_room = true;  // or else it goes there even if that node is full
  store::Hash tree;        // that a new sandbox starts from
  unsigned hops = 0;       // from the node that a client called
};

struct Route {
  // Either another node serves it,
  Link::Line line;
  std::string node;
  // or this one, while these live.
  std::vector<engine::Roaming::Use> uses;
  std::optional<Name> name;
  std::vector<std::string> warnings;  // of bringing it here
  // With `only_looks`: the head of a subject that no node has now.
  std::optional<bucket::Version> parked;
  std::string hint;         // why a subject that the bucket has is not here
  bool is_foreign = false;  // it is on a node of no fleet
};

// A head, or what would be in it now.
struct Sighting {
  bucket::Version version;
  std::uint64_t behind_ms = 0;
  static auto fields(auto& m) { return std::tie(m.version, m.behind_ms); }
};

class Node final : public engine::Roaming {
 public:
  Node(engine::Engine& engine, std::string home, NodeSettings settings);
  ~Node() override;

  // Call the first once the engine has recovered, the second before it stops, and the third once its
  // sandboxes have.
  Task<> start();
  void stop();
  Task<> shut_down(bool flushes);

  bool has_remote() const { return session_ != nullptr; }
  bool is_in_fleet() const { return members_.has_value(); }
  bool is_ready() const { return is_started_ && !is_draining_; }
  // Throws if there is none. It stays for as long as the result.
  std::shared_ptr<Remote> remote() const;
  // Why keys, secrets, images, templates or pools are not in step. Empty if they are.
  std::string problem() const;
  // The others, and then this one.
  std::vector<Member> members();
  std::uint64_t forwarded() const { return forwarded_; }
  Link& link() { return link_.value(); }  // NOLINT(bugprone-unchecked-optional-access): only a fleet calls it

  Task<> set_remote(Wish wish);
  Task<> unset_remote(bool is_forced);
  // It first takes a checkpoint, if anything has changed.
  Task<> push(Name name, bool repairs);
  // Returns when the bucket has its checkpoints.
  Task<> sync(Name name);
  // Returns warnings.
  Task<std::vector<std::string>> pull(Name name, bool is_forced);
  Task<> remove(Name name, bool is_forced);
  Task<std::vector<bucket::Version>> heads(std::string owner);
  Task<bucket::Collected> collect();
  // Hands all that it has over to the others. Requests that are under way get that long to end.
  Task<> drain(Millis patience);

  Task<Route> route(Errand errand);
  // The request counts while the result lives, and draining waits for it.
  Use count_request();
  // Whether the other nodes have come to have this one's changes to that group in time.
  Task<bool> settle(Commons::Group group, Millis patience);
  // Each of the other nodes passes `news` to its listener.
  Task<> announce(std::string news);
  void listen(std::function<void(const std::string& news)> listener) { listener_ = std::move(listener); }
  // Only for showing.
  engine::Absent ghosts_of(const std::vector<Sighting>& sightings);
  // A request of another node's, beneath Link::kCalls.
  Task<> answer(http::Exchange& exchange);

  Task<Use> reserve(Name name) override;
  Task<Use> admit(std::string owner, std::string id, isolation::Limits limits) override;
  Task<engine::Absent> absent(std::string owner, Kind kind) override;
  std::optional<engine::Standing> standing(const engine::Sandbox& sandbox) override;
  void on_removal(const engine::Sandbox& sandbox) override;
  Task<> revoke(std::string key, bool purges) override;

 private:
  struct Session {
    Session(Node& node, Setup setup);
    Commons& commons(Commons::Group group) { return group == Commons::Group::assets ? assets : credentials; }

    Remote remote;
    Commons credentials;
    Commons assets;
    bool is_closed = false;
    Condition closed;
    TaskGroup tasks;
  };
  using SessionPtr = std::shared_ptr<Session>;
  struct Whereabouts;
  // Between nodes, so fields are only added at the end.
  struct Question {
    Name name;
    std::string id;
    std::string from;  // a visitor's address
    static auto fields(auto& m) { return std::tie(m.name, m.id, m.from); }
  };
  enum class Holder : std::uint8_t { nobody, member, stranger };

  SessionPtr session() const;
  Task<Setup> join(Wish wish);
  Task<> open(Setup setup);
  Task<> close(bool flushes);
  Task<> settle();
  Task<> listen_for_bell(SessionPtr session);
  Task<> tidy(SessionPtr session);
  Load load() const;

  Task<Holder> holder_of(bucket::Version version);
  Task<> permit_use(Name name, bucket::Version version);
  Task<> permit_pull(bool is_forced, Name name, bucket::Version version);
  bool is_doubtful(const Holding& holding) const;
  Task<bool> use_if_here(SessionPtr session, Subject subject, bool only_looks, Route& route);
  Task<Whereabouts> look_up(SessionPtr session, Subject subject);
  Task<bool> try_subject(SessionPtr session, Subject subject, const Errand& errand, Route& route);
  Task<Route> try_route(SessionPtr session, const Errand& errand);
  Task<> lead_to(std::string node, Route& route);
  std::string place(const Errand& errand);
  Task<std::unique_ptr<Stream>> refer(std::string id, std::string from);

  std::vector<Member> peers();
  // The answer of each that gives one, by node.
  Task<std::map<std::string, std::string>> ask_all(std::string operation, std::string body, Millis patience);
  Commons::Tell teller(Commons::Group group);
  Task<> tell_peers(Commons::Group group);
  // The node that says it has it. Empty if none does.
  Task<std::string> ask_around(Subject subject);

  Task<std::string> serve_call(std::string operation, std::string body);
  Task<> hand_over(SessionPtr session, Name name, Clock::time_point deadline);
  Task<> offer(Name name);
  std::string own_sightings(const std::string& owner, Kind kind);

  engine::Engine& engine_;
  std::string home_;
  NodeSettings settings_;
  std::string id_;
  SessionPtr session_;
  Turnstile setting_;
  std::optional<Members> members_;
  std::optional<Link> link_;
  Quotas quotas_;
  std::map<std::string, std::pair<std::string, Clock::time_point>>
      places_;                                       // by subject: its node, and until when
  std::map<std::string, Clock::time_point> silent_;  // nodes that are not asked again until then
  std::map<const engine::Sandbox*, engine::Standing> ghosts_;
  std::function<void(const std::string&)> listener_;
  std::uint64_t forwarded_ = 0;
  std::size_t requests_ = 0;
  bool is_started_ = false;
  bool is_draining_ = false;
  bool is_drained_ = false;
  bool stopping_ = false;
  Turnstile draining_;
  std::vector<Name> unwoken_;  // they were at work, and wait for what they need to follow them
  Condition changed_;
  TaskGroup offers_;
};

}  // namespace cubby::fleet
