#include <regex>

#include "served.hpp"

namespace cubby::mock {
namespace {

// GET /it gives the schema It, and POST /it takes it.
std::string around(const std::string& schemas, const std::string& version = "3.0.3") {
  const std::string content = "{content: {application/json: {schema: {$ref: '#/components/schemas/It'}}}}";
  return fmt::format(
      "openapi: {0}\npaths:\n  /it:\n    get: {{responses: {{200: {1}}}}}\n"
      "    post: {{requestBody: {1}, responses: {{204: {{}}}}}}\ncomponents: {{schemas: {{{2}}}}}",
      version, content,
      std::regex_replace(schemas, std::regex("@(\\w+)"), "{$$ref: '#/components/schemas/$1'}"));
}

Json made(const std::string& schemas, const std::string& version = "3.0.3", std::uint64_t seed = 0) {
  return Served(around(schemas, version), {.seed = seed}).expect(200, "GET /it");
}

std::string complaint(const std::string& schemas, const std::string& body,
                      const std::string& version = "3.0.3") {
  return Served(around(schemas, version))
      .send("POST /it", body, {{"content-type", "application/json"}})
      .remark;
}

TEST(MockSchema, WhereOnlyOneValueSuitsItIsFound) {
  for (const auto& [schema, value] : std::vector<std::pair<std::string, std::string>>{
           {"{type: integer, minimum: 4, exclusiveMinimum: true, maximum: 5}", "5"},
           {"{type: integer, minimum: 200, maximum: 220, multipleOf: 31}", "217"},
           {"{type: integer, minimum: -7, maximum: -7}", "-7"},
           {"{allOf: [{enum: [a, b, c]}, {enum: [c, d]}]}", "c"},
           {"{type: string, pattern: '^a{3}-\\d{0}(xy){2}\\.$'}", "aaa-xyxy."},
           {"{type: string, pattern: '^z+$', minLength: 9, maxLength: 9}", "zzzzzzzzz"},
           {"{type: string, pattern: '^\\u00e9$'}", "é"},
           {"{type: string, maxLength: 0}", "''"},
           {"{type: boolean, not: {enum: [true]}}", "false"},
           {"{oneOf: [{enum: [1, 2]}, {enum: [1]}]}", "2"},
           {"{type: array, maxItems: 0}", "[]"},
           {"{type: object, properties: {a: {type: string, writeOnly: true}}, required: [a]}", "{}"}}) {
    for (std::uint64_t seed = 0; seed < 5; ++seed)
      EXPECT_EQ(made("It: " + schema, "3.0.3", seed), yaml(value)) << schema;
  }
  EXPECT_EQ(made("It: {type: array, prefixItems: [{const: 1}, {type: 'null'}], items: false, minItems: 2}",
                 "3.1.0"),
            yaml("[1, null]"));
  EXPECT_EQ(made("It: {$ref: '#/components/schemas/N', maximum: 3}, N: {type: integer, exclusiveMinimum: 2}",
                 "3.1.0"),
            3);
}

TEST(MockSchema, ItemsThatMustDifferDo) {
  const Json list = made("It: {type: array, minItems: 3, uniqueItems: true, items: {enum: [a, b, c]}}");
  EXPECT_EQ(std::set<Json>(list.begin(), list.end()), (std::set<Json>{"a", "b", "c"}));
}

TEST(MockSchema, ExamplesAreUsedUnlessTheyBreakTheirSchema) {
  const Json value =
      made("It: {properties: {good: {type: integer, example: 4242}, bad: {type: integer, example: many}}}");
  EXPECT_EQ(value["good"], 4242);
  EXPECT_TRUE(value["bad"].is_number_integer());
}

TEST(MockSchema, CyclesEnd) {
  EXPECT_EQ(made("It: {required: [next], properties: {next: {nullable: true, allOf: [@It]}}}"),
            yaml("next: null"));
  EXPECT_EQ(made("It: {required: [all], properties: {all: {type: array, items: @It}, up: @It}}"),
            yaml("all: []"));
  EXPECT_EQ(made("It: {allOf: [@It, {enum: [1]}]}"), 1);
  EXPECT_TRUE(
      made("It: {oneOf: [@Pair, {type: integer}]}, Pair: {type: object, required: [a], properties: {a: @It}}")
          .is_object());
}

TEST(MockSchema, AReplyThatCannotSuitIsNoted) {
  for (const char* schema : {"It: {allOf: [{type: string}, {type: integer}]}",
                             "It: {type: object, required: [a, b], properties: {a: @It, b: @It}}"})
    EXPECT_NE(Served(around(schema)).send("GET /it").remark, "") << schema;
}

TEST(MockSchema, ADiscriminatorNamesTheBranchThatWasTaken) {
  const Json pet = made(
      "It: {oneOf: [@Cat], discriminator: {propertyName: kind, mapping: {cat: '#/components/schemas/Cat'}}}, "
      "Cat: {required: [kind], properties: {kind: {type: string}}}");
  EXPECT_EQ(pet["kind"], "cat");
}

TEST(MockSchema, ASeedDecidesTheReply) {
  const std::string schema = "It: {properties: {id: {type: string, format: uuid}}}";
  EXPECT_EQ(made(schema, "3.0.3", 1), made(schema, "3.0.3", 1));
  EXPECT_NE(made(schema, "3.0.3", 1), made(schema, "3.0.3", 2));
}

TEST(MockSchema, AFaultInARequestIsNamedWithItsPlace) {
  const std::string order =
      R"(It: {type: object, required: [id, items], additionalProperties: false, properties: {
      id: {type: string, readOnly: true}, note: {type: string, nullable: true, maxLength: 2}, day: {type: string, format: date},
      items: {type: array, items: {anyOf: [{type: string}, {type: object, properties: {n: {type: integer, minimum: 1}}}]}}}})";
  for (const auto& [body, expected] : std::vector<std::pair<std::string, std::string>>{
           {R"({"items": [], "note": null})", ""},
           {R"({"items": [], "note": "éé", "day": "2024-02-29"})", ""},
           {"{}", "body.items is required"},
           {"[]", "body must be of type object, not array"},
           {R"({"items": ["a", {"n": 0}]})", "body.items[1].n must be at least 1"},
           {R"({"items": [], "day": "2023-02-29"})", "body.day must be in the format date"},
           {R"({"items": [], "more": 1})", "body.more is not allowed"},
           {std::string(100, '['), "the body is nested too deeply"}}) {
    EXPECT_EQ(complaint(order, body), expected);
  }
  EXPECT_THAT(complaint(order, "{"), HasSubstr("not valid JSON"));
}

TEST(MockSchema, SchemasThatBranchWithoutEndAreRefused) {
  std::string schemas = "S40: {type: string}, It: @S0";
  for (int level = 0; level < 40; ++level)
    schemas += fmt::format(", S{0}: {{anyOf: [@S{1}, @S{1}]}}", level, level + 1);
  EXPECT_THAT(complaint(schemas, "1"), HasSubstr("too much work"));
}

TEST(MockDocument, OneThatCannotBeServedSaysWhy) {
  EXPECT_THAT(error_of([] { Served("swagger: '2.0'"); }), HasSubstr("Swagger 2.0"));
  EXPECT_THAT(error_of([] { Served("name: x"); }), HasSubstr("not OpenAPI 3"));
  EXPECT_THAT(error_of([] { Served(around("It: @Gone")); }),
              HasSubstr("'#/components/schemas/Gone' leads nowhere"));
  EXPECT_EQ(made("It: {example: {$ref: '#/mere/data'}}"), yaml("$ref: '#/mere/data'"));
}

TEST(MockDocument, OtherFilesAreBundledEvenIfTheyReferBack) {
  const std::map<std::string, std::string> files{
      {"api/main.yaml", around("It: {$ref: 'parts/a.yaml#/A'}, One: {enum: [1]}")},
      {"api/parts/a.yaml",
       "A: {required: [b], properties: {b: {$ref: '#/B'}}}\nB: {$ref: "
       "'../main.yaml#/components/schemas/One'}"}};
  const auto whole = bundle("api/main.yaml", [&](const std::string& path) { return files.at(path); });
  EXPECT_EQ(Served(whole.value_or("")).expect(200, "GET /it"), yaml("b: 1"));
  const auto remote = [](const std::string&) { return around("It: {$ref: 'https://example.com/a.json'}"); };
  EXPECT_THAT(error_of([&] { bundle("api.yaml", remote); }), HasSubstr("is not fetched"));
}

}  // namespace
}  // namespace cubby::mock
