// A sandbox as E2B's clients know it: one that has a lease, with a note of ours in that.
#pragma once

#include "api/e2b/api.hpp"
#include "api/json_output.hpp"

namespace cubby::api::e2b {

constexpr const char* kEnvdVersion = "0.6.13";
constexpr std::uint16_t kEnvdPort = 49983;
constexpr std::uint16_t kInterpreterPort = 49999;
// A file's metadata is in the extended attributes that start so.
constexpr std::string_view kMetadataPrefix = "user.e2b.";

// A stored format: members may be added, and a reader must do without them.
struct Loan {
  std::string key;  // its name
  std::string template_id;
  std::string alias;
  std::string start;
  std::string ready;
  std::map<std::string, std::string> metadata;
  bool resumes_on_traffic = false;
  // The Idempotency-Key that made it, and a digest of that request.
  std::string once;
  std::string request;

  // The network, as it was asked for.
  bool has_internet = true;
  std::vector<std::string> allow_out;
  std::vector<std::string> deny_out;
  bool is_public = true;
  std::string host_mask;

  // Nothing if it is not E2B's.
  static std::optional<Loan> of(const engine::Sandbox& sandbox);
  static Loan parse(const std::string& note);
  std::string note() const;
};

struct Lent {
  engine::SandboxPtr sandbox;
  Loan loan;
};

// Clients choose their error by the words of this one's message.
class Unreachable : public Error {
 public:
  Unreachable(const std::string& message, std::string sandbox)
      : Error(Errc::unavailable, message), sandbox_(std::make_shared<std::string>(std::move(sandbox))) {}
  static Unreachable gone(std::string sandbox) { return {"The sandbox was not found", std::move(sandbox)}; }
  const std::string& sandbox() const { return *sandbox_; }

 private:
  std::shared_ptr<const std::string> sandbox_;
};

// For a request that has no key. Throws Unreachable if there is none, or if its key is revoked.
std::pair<Lent, Tenant> find_lent(engine::Engine& engine, const std::string& id);
// On this node, and unfinished too.
std::vector<Lent> lent_to(const Call& call);

// Resumes it, and runs its template's start command if its processes are gone.
Task<> boot(const Site& site, Lent lent, bool is_new = false);
// The same for traffic, which finds a paused one only if that was asked for.
Task<> reach(const Site& site, Lent lent);

// What creating or connecting answers.
Json handle_view(const Call& call, const Lent& lent);
// The member `memory` of a request for a snapshot or a fork.
sandbox::WithMemory read_memory(JsonInput& json);
unsigned cpu_count(const isolation::Limits& limits);

// The user whom a call to a sandbox's own daemon names, or the template's.
struct Account {
  std::string name;
  std::string home;
  std::string directory;  // where its commands start

  // `~` is its home, and a relative path starts at `directory`.
  std::string place(std::string_view path) const;
};
Task<Account> account_of(const Call& call);

// It may do what root may, as with E2B, and what it makes is the account's.
Task<std::unique_ptr<sandbox::FileOperation>> operate(const Call& call, Account account,
                                                      wire::Operation operation, std::string path,
                                                      std::string option = "");

}  // namespace cubby::api::e2b
