#include "api/e2b/loan.hpp"

#include <cmath>
#include <thread>

#include "api/e2b/tokens.hpp"
#include "base/fs.hpp"
#include "base/rollback.hpp"
#include "build/everyday_user.hpp"
#include "guest/account.hpp"

namespace cubby::api::e2b {
namespace {

void each_member(auto& loan, auto visit) {
  visit("key", loan.key);
  visit("template", loan.template_id);
  visit("alias", loan.alias);
  visit("start", loan.start);
  visit("ready", loan.ready);
  visit("metadata", loan.metadata);
  visit("resumes", loan.resumes_on_traffic);
  visit("once", loan.once);
  visit("request", loan.request);
  visit("internet", loan.has_internet);
  visit("allow", loan.allow_out);
  visit("deny", loan.deny_out);
  visit("public", loan.is_public);
  visit("mask", loan.host_mask);
}

std::string named_user(const Call& call) {
  const std::string authorization = call.exchange.head().get("authorization");
  const auto [scheme, encoded] = cut(authorization, ' ');
  if (to_lower(scheme) != "basic" || call.query("signature")) return call.query("username").value_or("");
  return call.query("username").value_or(std::string(cut(base64_decode(encoded).value_or(""), ':').first));
}

Task<std::string> home_of(engine::SandboxPtr sandbox, std::string user) {
  if (user == build::kEverydayUser) co_return build::kEverydayHome;
  if (user == "root") co_return "/root";
  sandbox::FileRequest request{.path = "/etc/passwd"};
  const auto reading = co_await sandbox->start_file_operation(std::move(request));
  const std::string table = co_await reading->read_all(1_MiB);
  try {
    co_return guest::find_account(cut(user, ':').first, table, "").home;
  } catch (const Error&) {
    fail(Errc::unauthenticated, "invalid username: {}", in_quotes(user));
  }
}

}  // namespace

Loan Loan::parse(const std::string& note) {
  const nlohmann::json stored = nlohmann::json::parse(note);
  Loan loan;
  each_member(loan, [&](const char* name, auto& member) { member = stored.value(name, member); });
  return loan;
}

std::optional<Loan> Loan::of(const engine::Sandbox& sandbox) {
  const auto& lease = sandbox.settings().lease;
  return lease ? std::optional(parse(lease->note)) : std::nullopt;
}

std::string Loan::note() const {
  constexpr std::size_t kMaxNote = 128_KiB;
  nlohmann::json stored;
  each_member(*this, [&](const char* name, const auto& member) { stored[name] = member; });
  std::string text = stored.dump();
  if (text.size() > kMaxNote)
    fail(Errc::too_large, "a sandbox's metadata and network lists can take {}", format_size(kMaxNote));
  return text;
}

std::pair<Lent, Tenant> find_lent(engine::Engine& engine, const std::string& id) {
  const engine::SandboxPtr sandbox = engine.with_id(id);
  std::optional<Loan> loan = sandbox ? Loan::of(*sandbox) : std::nullopt;
  const store::KeyRecord* key = loan ? engine.keys().named(loan->key) : nullptr;
  if (!loan || key == nullptr || key->is_revoked() || Tenant(*key).owner != sandbox->record().owner)
    throw Unreachable::gone(id);
  return {Lent{.sandbox = sandbox, .loan = std::move(*loan)}, Tenant(*key)};
}

std::vector<Lent> lent_to(const Call& call) {
  std::vector<Lent> all;
  for (const engine::SandboxPtr& sandbox : call.engine.list(call.tenant.owner, /*even_unfinished=*/true)) {
    if (auto loan = Loan::of(*sandbox)) all.push_back({.sandbox = sandbox, .loan = std::move(*loan)});
  }
  return all;
}

Task<> boot(const Site& site, Lent lent, bool is_new) {
  const std::string id = lent.sandbox->record().id;
  Memory& memory = site.memory;
  while (memory.booting.contains(id)) co_await memory.booted.wait();
  if (!is_new && lent.sandbox->is_running()) co_return co_await lent.sandbox->start();
  memory.booting.insert(id);
  const Rollback done{[&] {
    memory.booting.erase(id);
    memory.booted.notify();
  }};
  co_await lent.sandbox->start();
  if (lent.sandbox->has_kept_processes()) co_return;
  const std::exception_ptr failure =
      co_await attempt(engine::start_template(lent.sandbox, lent.loan.start, lent.loan.ready));
  if (!failure) co_return;
  if (!is_new) co_await lent.sandbox->stop();  // so that the next caller tries again
  std::rethrow_exception(failure);
}

Task<> reach(const Site& site, Lent lent) {
  const bool is_paused = lent.sandbox->settings().is_paused;
  if (is_paused && !lent.loan.resumes_on_traffic) throw Unreachable::gone(lent.sandbox->record().id);
  // As on E2B. With less, it might pause again before it had answered.
  const auto lengthen = [](sandbox::Lease& lease) {
    lease.span = std::max<Millis>(lease.span, std::chrono::minutes(5));
  };
  if (is_paused) co_await lent.sandbox->change_lease(lengthen);
  if (is_paused || !lent.sandbox->is_running() || site.memory.booting.contains(lent.sandbox->record().id))
    co_await boot(site, std::move(lent));
}

Json handle_view(const Call& call, const Lent& lent) {
  const std::string& id = lent.sandbox->record().id;
  // The interpreter's clients send only the second token with some calls, so every sandbox has one.
  return {{"sandboxID", id},
          {"templateID", lent.loan.template_id},
          {"alias", lent.loan.alias},
          {"clientID", "cubby"},
          {"envdVersion", kEnvdVersion},
          {"envdAccessToken", token_for(call.engine, call.tenant.key, Token::access, id)},
          {"trafficAccessToken", token_for(call.engine, call.tenant.key, Token::traffic, id)},
          {"domain", call.site.domain}};
}

sandbox::WithMemory read_memory(JsonInput& json) {
  if (!json.find("memory")) return sandbox::WithMemory::if_possible;
  return json.flag("memory") ? sandbox::WithMemory::yes : sandbox::WithMemory::no;
}

unsigned cpu_count(const isolation::Limits& limits) {
  return limits.cpus ? static_cast<unsigned>(std::ceil(*limits.cpus)) : std::thread::hardware_concurrency();
}

std::string Account::place(std::string_view path) const {
  if (path == "~" || path.starts_with("~/")) return normal_path(home + std::string(path.substr(1)));
  return normal_path(path.starts_with('/') ? std::string(path) : join_path(directory, path));
}

Task<Account> account_of(const Call& call) {
  const sandbox::Settings& settings = call.inside->settings();
  const bool single_id = call.engine.templates().single_id();
  Account account{.name = named_user(call), .directory = settings.directory};
  if (account.name.empty())
    account.name = single_id && settings.user() == "root" ? build::kEverydayUser : settings.user();
  account.home = co_await home_of(call.inside, account.name);
  if (account.directory == build::kEverydayHome) account.directory = account.home;
  if (single_id && account.name == build::kEverydayUser) account.name = "root";
  co_return account;
}

Task<std::unique_ptr<sandbox::FileOperation>> operate(const Call& call, Account account,
                                                      wire::Operation operation, std::string path,
                                                      std::string option) {
  return call.inside->start_file_operation({.operation = operation,
                                            .path = account.place(path),
                                            .options = {std::move(option)},
                                            .user = account.name,
                                            .overrides_permissions = true});
}

}  // namespace cubby::api::e2b
