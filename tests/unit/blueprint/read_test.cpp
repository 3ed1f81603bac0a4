#include "blueprint/read.hpp"

#include "blueprint/inference.hpp"
#include "blueprint/variables.hpp"
#include "support.hpp"

namespace cubby::blueprint {
namespace {

using Texts = std::map<std::string, std::string>;

constexpr const char* kApi = "openapi: 3.0.0\npaths: {/things: {get: {}}}";

// Brings what is wanted, as a client does.
Reading read_with(const std::string& text, const Texts& files = {}, const Texts& variables = {},
                  bool is_confined = false) {
  Sources sources{.text = text, .folders = {"."}, .is_confined = is_confined};
  for (;;) {
    Reading reading = read(sources);
    if (reading.is_complete()) return reading;
    for (const std::string& name : reading.wanted_variables)
      sources.variables[name] = variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
    for (const std::string& path : reading.wanted_paths)
      (files.contains(path) ? sources.files : sources.unreadable)[path] =
          files.contains(path) ? files.at(path) : "no such file";
  }
}

Words lines_of(const std::set<Problem>& problems) {
  Words lines;
  for (const Problem& problem : problems)
    lines.push_back(fmt::format("{}:{}: {}", problem.place.line, problem.place.column, problem.message));
  return lines;
}

std::vector<Service> services_of(const Reading& reading) {
  EXPECT_THAT(lines_of(reading.errors), ElementsAre());
  return reading.blueprint.services;
}

TEST(Blueprint, OrderPortsAndTheDatabasesAccountAreInferredFromUrls) {
  const auto services =
      services_of(read_with(R"(
name: shop
services:
  - name: app
    image: shop:1
    expose: true
    env:
      DATABASE_URL: postgresql://ada:p%40ss@db:5432/shop?sslmode=disable
      PAYMENTS: http://payments
  - name: db
    image: postgres:16
    init: {script: ./seed.sql, type: sql}
  - name: payments
    mock: {enabled: true, mode: ai-stateful, openapi: ./api.yaml}
)",
                            {{"seed.sql", "\xef\xbb\xbfselect 1;\r\n"}, {"api.yaml", kApi}}));
  ASSERT_EQ(services.size(), 3);
  const Service& db = services[0];
  EXPECT_EQ(db.env,
            (Texts{{"POSTGRES_DB", "shop"}, {"POSTGRES_PASSWORD", "p@ss"}, {"POSTGRES_USER", "ada"}}));
  EXPECT_THAT(
      db.inferred,
      ElementsAre("port 5432, from app's DATABASE_URL", "POSTGRES_USER=ada, from app's DATABASE_URL",
                  "POSTGRES_PASSWORD, from app's DATABASE_URL", "POSTGRES_DB=shop, from app's DATABASE_URL"));
  EXPECT_EQ(db.init.at(0).script, "select 1;\n");
  EXPECT_TRUE(services[1].mock.value_or(Mock()).options.is_stateful);

  Service app = services[2];
  infer_from_image(app, {.json = R"({"ExposedPorts": {"53/udp": {}, "9229/tcp": {}, "3000/tcp": {}}})"});
  EXPECT_THAT(app.inferred, ElementsAre("starts after db, from app's DATABASE_URL",
                                        "starts after payments, from app's PAYMENTS",
                                        "port 3000, from its image's EXPOSE"));
}

TEST(Blueprint, WhatIsWrittenBeatsWhatIsInferredAndNoCycleIsInferred) {
  const Reading reading = read_with(R"(name: x
services:
  app: {env: {A: 'postgres://u:p@db:1/d', B: 'http://paymnets/v1'}}
  db: {ports: [{containerPort: 2}, 3], env: {POSTGRES_USER: v, APP_HOST: app}}
  payments:)");
  const auto services = services_of(reading);
  EXPECT_EQ(std::tuple(services.at(0).name, services.at(0).port, services.at(0).env.at("POSTGRES_USER")),
            std::tuple("db", 2, "v"));
  EXPECT_THAT(lines_of(reading.warnings), ElementsAre(HasSubstr("did you mean 'payments'?"),
                                                      HasSubstr("does not agree with the POSTGRES_USER")));
}

TEST(Blueprint, AllErrorsComeAtOnceWithTheirPlaces) {
  const Reading reading = read_with(R"(name: x
services:
  - name: a
    comand: run
    depends_on: [b, dbb]
  - name: b
    depends_on: a
    init: {script: gone.sql}
    environment: {}
  - name: db
    port: 99999
    memory: 1
  - name: db
    env: {A: '${UNSET}', A: 2}
  - mock: {openapi: bad.yaml}
)",
                                    {{"bad.yaml", "a: 1\n b: 2"}});
  EXPECT_THAT(
      lines_of(reading.errors),
      ElementsAre("4:5: unknown key 'comand'; did you mean 'command'?",
                  "5:18: depends_on: there is a cycle: a -> b -> a",
                  "5:21: depends_on: there is no service 'dbb'; did you mean 'db'?",
                  "8:20: script: cannot read 'gone.sql': no such file",
                  "9:5: unknown key 'environment'; did you mean 'env'?", HasSubstr("11:11: port: "),
                  HasSubstr("12:13: memory: the memory limit must be at least"),
                  "13:11: the name 'db' is a duplicate of the one on line 10",
                  HasSubstr("14:14: the variable UNSET is not set"),
                  "14:26: 'A' is a duplicate of the one on line 14", "15:5: this service needs a `name`",
                  HasSubstr("15:21: openapi: bad.yaml:2:3: not valid YAML")));
}

TEST(Blueprint, WaysOfWritingItAreReadAsMeant) {
  const Texts expected{{"A", "1.10"}, {"B", "true"}, {"C", ""}, {"D", "x=y"}};
  for (const char* env : {"{A: 1.10, B: true, C: , D: x=y}", "[A=1.10, B=true, C=, D]",
                          "{<<: *shared, B: true, C: '', D: '${D}'}",
                          "[{name: A, value: 1.10}, {B: true}, {name: C}, 'D=${E:-${D}}']"}) {
    const std::string text = fmt::format(
        "\xef\xbb\xbfname: x\r\nx-shared: &shared {{A: 1.10, B: no}}\r\nservices:\r\n  a:\r\n    env: {}\r\n",
        env);
    EXPECT_EQ(services_of(read_with(text, {}, {{"D", "x=y"}})).at(0).env, expected) << env;
  }
}

TEST(Blueprint, AScriptIsAFileOrItsOwnText) {
  const auto init =
      services_of(read_with("name: x\nservices: {a: {init: [SEED.SQL, make seed, ./my seed.sh]}}",
                            {{"SEED.SQL", "1"}, {"my seed.sh", "2"}}))
          .at(0)
          .init;
  ASSERT_EQ(init.size(), 3);
  EXPECT_EQ(std::tuple(init[0].type, init[0].script, init[1].script, init[2].script),
            std::tuple(Init::Type::sql, "1", "make seed", "2"));
}

TEST(Blueprint, WhatCouldNeverWorkIsRefused) {
  for (const auto& [service, complaint] :
       Texts{{"0x10: {}", "no other service could reach"},
             {"a: {port: 1, health: /up}", "no `command` that could answer"},
             {"a: {expose: true}", "needs a `port`"},
             {"a: {health: {timeout: 1h}}", "30m0s at most"}}) {
    EXPECT_THAT(lines_of(read_with("name: x\nservices:\n  " + service).errors),
                ElementsAre(HasSubstr(complaint)));
  }
}

TEST(Blueprint, AliasBombsAndDeepNestingAreRefused) {
  std::string bomb = "x-0: &a0 [x]\n";
  for (int level = 1; level < 40; ++level)
    bomb += fmt::format("x-{0}: &a{0} [*a{1}, *a{1}]\n", level, level - 1);
  EXPECT_THAT(lines_of(read_with(bomb).errors), ElementsAre(HasSubstr("with its aliases written out")));
  EXPECT_THAT(lines_of(read_with(std::string(5000, '[')).errors), ElementsAre(HasSubstr("nested more than")));
  EXPECT_THAT(lines_of(read_with("a: &a [*a]").errors), ElementsAre(HasSubstr("no anchor 'a'")));
}

TEST(Blueprint, AConfinedOneAsksForNothingOutsideItsFolder) {
  const Texts files{{"../a.sql", ""},
                    {"/a.sql", ""},
                    {"api.yaml", std::string(kApi) + "\ncomponents: {a: {$ref: '../a.sql'}}"}};
  for (const char* service : {"init: ../a.sql", "init: /a.sql", "copy: a/../..",
                              "build: {dockerfile: ../a.sql}", "mock: {openapi: api.yaml}"}) {
    const Reading reading =
        read_with(fmt::format("name: x\nservices: {{a: {{{}}}}}", service), files, {}, /*is_confined=*/true);
    EXPECT_THAT(lines_of(reading.errors), ElementsAre(HasSubstr("not beneath the blueprint's folder")))
        << service;
  }
  const Reading blind = read({.text = "name: ${HOME:-x}\nservices: {a: }", .has_variables = false});
  EXPECT_EQ(std::pair(blind.is_complete(), blind.blueprint.name), std::pair(true, std::string("x")));
}

TEST(Blueprint, VariablesAreFilledInAsAShellWould) {
  const LookUp look_up = [](const std::string& name) -> std::optional<std::string> {
    if (name == "SET") return "${EMPTY}";
    return name == "EMPTY" ? std::optional("") : std::nullopt;
  };
  EXPECT_EQ(fill_in("${SET} ${EMPTY:-a} ${EMPTY-b}. ${NO-{c}} $SET $$ $${SET}", look_up),
            "${EMPTY} a . {c} $SET $$ ${SET}");
  EXPECT_THAT(error_of([&] { fill_in("${NO:?see the README}", look_up); }), HasSubstr("see the README"));
  EXPECT_THAT(error_of([&] { fill_in("${SET%x}", look_up); }), HasSubstr("begin it with $${"));
  EXPECT_THAT(error_of([&] { fill_in("${SET", look_up); }), HasSubstr("closing brace"));
}

}  // namespace
}  // namespace cubby::blueprint
