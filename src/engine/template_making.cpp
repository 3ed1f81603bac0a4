#include "engine/template_making.hpp"

#include <array>

#include "base/rollback.hpp"
#include "base/text.hpp"

namespace cubby::engine {
namespace {

std::string describe(const build::TemplateStep& step) {
  constexpr std::array kNames{"RUN", "COPY", "ENV", "WORKDIR", "USER"};
  // A variable's value may be a secret.
  const std::string_view first = step.arguments.empty() ? std::string_view() : step.arguments[0];
  return fmt::format("{} {}", kNames.at(static_cast<std::size_t>(step.kind)),
                     cut(first, '\n').first.substr(0, 200));
}

Task<> try_starting(Engine& engine, build::Order order, Template made, sandbox::NetworkSettings network) {
  sandbox::Settings settings = made.mould.settings;
  settings.network = std::move(network);
  settings.throwaway = true;
  settings.history = false;
  const SandboxPtr trial = co_await engine.library().hooks().open_sandbox(order.owner, std::move(settings),
                                                                          made.mould.tree.hash());
  order.feed->on_cancel = [&] { engine.discard(trial); };
  const Rollback discard{[&] { std::exchange(order.feed->on_cancel, nullptr)(); }};
  order.feed->keep_going();
  co_await start_template(trial, made.record.start, made.record.ready);
}

}  // namespace

Task<> build_template(Engine& engine, build::Order order, TemplateBuild request, std::size_t& step) {
  Template& made = request.base;
  made.memory = {};
  bool is_forced = false;
  for (build::TemplateStep& next : request.steps) {
    order.feed->keep_going();
    const std::string title = describe(next);
    order.feed->say(fmt::format("[{}/{}] {}", ++step, request.steps.size(), title));
    next.is_forced = is_forced = is_forced || next.is_forced;
    try {
      co_await build::do_step(engine.library(), order, request.surroundings, next,
                              engine.templates().single_id(), made.mould);
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", title, error.what());
    }
  }
  ++step;
  made.mould.settings.limits = request.surroundings.limits.over(made.mould.settings.limits);
  made.record.name = request.name;
  made.record.build = request.build;
  made.record.source.clear();
  if (!request.start.empty() || !request.ready.empty()) {
    made.record.start = request.start;
    made.record.ready = request.ready;
    order.feed->say("starting it once");
  }
  co_await try_starting(engine, order, made, request.surroundings.network);
  co_await engine.templates().put(order, made, request.tags);
}

Task<> snapshot_as_template(Engine& engine, SandboxPtr sandbox, Template made, std::string tag,
                            sandbox::WithMemory memory) {
  const sandbox::Moment moment = co_await sandbox->save(memory);
  made.memory = moment.memory;
  made.mould = {.tree = moment.tree,
                .settings = mould_settings(sandbox->settings()),
                .layers = engine.vault().layers().lease(moment.tree.hash())};
  made.mould.settings.isolation = sandbox->settings().tier();
  made.record.build = new_build_id();
  made.record.source = sandbox->record().id;
  co_await engine.vault().make_layers(moment.tree.hash(), moment.checkpoint.parent);
  const build::Order order = engine.order(sandbox->record().owner, /*has_reader=*/false);
  std::vector<std::string> tags;
  tags.push_back(std::move(tag));
  co_await engine.templates().put(order, std::move(made), std::move(tags));
}

}  // namespace cubby::engine
