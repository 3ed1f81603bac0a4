#include "api/e2b/interpreter.hpp"

#include "api/e2b/loan.hpp"
#include "api/embedded.hpp"
#include "engine/template_making.hpp"

namespace cubby::api::e2b {

Task<> build_interpreter(engine::Engine& engine, build::Order order, std::string from,
                         sandbox::Settings surroundings) {
  using Kind = build::TemplateStep::Kind;
  engine::TemplateBuild request{
      .surroundings = std::move(surroundings),
      .name = kInterpreterTemplate,
      .start =
          fmt::format("exec /opt/interpreter/bin/python /opt/interpreter/server.py {}", kInterpreterPort),
      .ready =
          fmt::format("until : </dev/tcp/127.0.0.1/{}; do sleep 0.02; done 2>/dev/null", kInterpreterPort)};
  request.base = co_await engine.templates().open(order, std::move(from));
  const std::string server =
      fmt::format("cat >/opt/interpreter/server.py <<'END_OF_SERVER'\n{}END_OF_SERVER", interpreter_server());
  request.steps = {{.kind = Kind::run, .arguments = {std::string(interpreter_install_script()), "root"}},
                   {.kind = Kind::run, .arguments = {server, "root"}},
                   {.kind = Kind::env, .arguments = {"PATH", "/opt/interpreter/bin:$PATH"}}};
  std::size_t step = 0;
  co_await engine::build_template(engine, std::move(order), std::move(request), step);
}

}  // namespace cubby::api::e2b
