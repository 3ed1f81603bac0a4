#include "engine/environments/mock_service.hpp"

#include <sys/stat.h>

#include "base/rollback.hpp"
#include "base/text.hpp"
#include "build/trees.hpp"
#include "store/contents.hpp"
#include "wire/codec.hpp"

namespace cubby::engine {
namespace {

constexpr std::size_t kMaxLogged = 1000;
constexpr std::size_t kMaxShown = 500;
// It is in the daemon's memory, where no quota counts it.
constexpr std::size_t kMaxStateOfKey = 4_MiB;

std::string read_text(sandbox::Vault& vault, const store::Hash& tree, const std::string& name) {
  std::optional<std::string> text = store::TreeEditor(vault.objects(), tree).read("/" + name, 1_GiB);
  if (!text) fail(Errc::damaged, "the store lacks a file of the mock {}", name);
  return std::move(*text);
}

void put_file(store::TreeEditor& files, store::ObjectWriter& writer, const std::string& name,
              std::string_view text) {
  store::Entry entry{.name = name, .mode = S_IFREG | 0644U, .size = text.size()};
  store::store_contents(writer, text, entry);
  files.put(files.make_directories("/"), std::move(entry));
}

std::string shortened(std::string_view text) {
  return printable(text.substr(0, kMaxShown)) + (text.size() > kMaxShown ? "..." : "");
}

}  // namespace

Task<store::Pin> store_texts(sandbox::Vault& vault, std::map<std::string, std::string> texts) {
  if (texts.empty()) co_return store::Pin();
  const build::Edit fill = [&](store::TreeEditor& files, store::ObjectWriter& writer) {
    for (const auto& [name, text] : texts) put_file(files, writer, name, text);
  };
  co_return co_await build::edit(vault, store::Pin(), fill);
}

// A stored format: each key and each text with its length in front.
Task<store::Pin> store_states(sandbox::Vault& vault, std::map<std::string, mock::State> states) {
  if (states.empty()) co_return store::Pin();
  const build::Edit fill = [&](store::TreeEditor& files, store::ObjectWriter& writer) {
    for (const auto& [name, state] : states) {
      std::string bytes;
      for (const auto& [key, text] : state.entries()) {
        wire::put_bytes(bytes, key);
        wire::put_bytes(bytes, *text);
      }
      put_file(files, writer, name, bytes);
    }
  };
  co_return co_await build::edit(vault, store::Pin(), fill);
}

mock::State read_state(sandbox::Vault& vault, const store::Hash& tree, const std::string& name) {
  const std::string bytes = read_text(vault, tree, name);
  mock::State::Entries entries;
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::string key(wire::take_bytes(rest));
    entries[key] = std::make_shared<const std::string>(wire::take_bytes(rest));
  }
  mock::State state;
  state.load(entries);
  return state;
}

std::string MockService::Logged::text() const {
  return fmt::format("{} -> {} (from {}{}){}{}{}{}", request, status, caller,
                     is_overridden ? ", overridden" : "", remark.empty() ? "" : ": ", remark,
                     body.empty() ? "" : " | ", body);
}

void MockService::use(std::shared_ptr<const mock::Spec> spec) {
  all_.specs()[{environment_.documents.hash(), plan_.name}] = spec_ = std::move(spec);
}

Task<> MockService::load_spec() {
  spec_ = all_.specs()[{environment_.documents.hash(), plan_.name}].lock();
  const auto parse = [&] {
    return std::make_shared<const mock::Spec>(
        read_text(all_.engine().vault(), environment_.documents.hash(), plan_.name));
  };
  if (!spec_) use(co_await all_.workers().run(parse));
}

Task<mock::State*> MockService::load_state() {
  if (state_) co_return state_.get();
  mock::State::Entries changes;
  const auto select = [&](store::Catalog& catalog) {
    changes = catalog.environments().mock_changes(environment_.record.id, plan_.name);
  };
  co_await all_.engine().with_catalog(select);
  const auto read = [&, base = environment_.mocks] {
    auto state = std::make_unique<mock::State>(read_state(all_.engine().vault(), base.hash(), plan_.name));
    state->load(changes);
    return state;
  };
  state_ = co_await all_.workers().run(read);
  co_return state_.get();
}

Task<mock::State> MockService::state() {
  co_return *co_await load_state();
}

Task<std::optional<mock::Reply>> MockService::answer(std::string caller, http::Head head, std::string body,
                                                     IsStale is_stale) {
  const auto held = co_await turn();
  if (is_stale()) co_return std::nullopt;
  if (!spec_) co_await load_spec();
  mock::State* const state = co_await load_state();
  if (!all_.engine().keys().rights_of(environment_.record.owner).is_admin()) state->set_limit(kMaxStateOfKey);
  // What could not be stored has not happened.
  Rollback forget{[&] { forget_state(); }};
  const auto work = [&] { return mock::answer(*spec_, plan_.options, *state, head, body); };
  mock::Reply reply = co_await all_.workers().run(work);
  const mock::State::Entries changes = state->take_changes();
  const auto store = [&](store::Catalog& catalog) {
    catalog.environments().add_mock_changes(environment_.record.id, plan_.name, changes);
  };
  if (!changes.empty()) co_await all_.engine().with_catalog(store);
  forget.dismiss();
  note(caller, head, body, reply);
  co_return reply;
}

void MockService::note(const std::string& caller, const http::Head& head, std::string_view body,
                       const mock::Reply& reply) {
  log_.push_back({.number = log_.empty() ? 1 : log_.back().number + 1,
                  .time = wall_now(),
                  .caller = caller,
                  .request = shortened(head.method + " " + head.target),
                  .body = shortened(body),
                  .status = reply.status,
                  .remark = shortened(reply.remark),
                  .is_overridden = reply.is_overridden});
  if (log_.size() > kMaxLogged) log_.pop_front();
}

}  // namespace cubby::engine
