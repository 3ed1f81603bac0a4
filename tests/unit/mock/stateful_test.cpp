#include "served.hpp"

namespace cubby::mock {
namespace {

constexpr const char* kShop = R"(
openapi: 3.0.3
servers: [{url: 'https://shop.example.com/api'}]
x-parts:
  customer: &customer {content: {application/json: {schema: {$ref: '#/components/schemas/Customer'}}}}
  fields: &fields
    schema:
      type: object
      additionalProperties: false
      properties:
        name: {type: string}
        balance: {type: integer}
        password: {type: string}
        tags: {type: array, items: {type: integer}}
        metadata: {type: object, additionalProperties: {type: string}}
  input: &input {content: {application/json: *fields, application/x-www-form-urlencoded: *fields, multipart/form-data: *fields}}
  error: &error {content: {application/json: {schema: {required: [problem, message], properties: {problem: {enum: [yes]}, message: {type: string}}}}}}
  note: &note {content: {application/json: {schema: {properties: {id: {type: integer}, text: {type: string}}}}}}
paths:
  /customers:
    post: {requestBody: *input, responses: {201: *customer, default: *error}}
    get:
      parameters:
        - {name: limit, in: query, schema: {type: integer, maximum: 100, default: 2}}
        - {name: starting_after, in: query, schema: {type: string}}
        - {name: page, in: query, schema: {type: integer}}
        - {name: name, in: query, explode: false, schema: {type: array, items: {type: string}}}
      responses:
        200:
          content:
            application/json:
              schema:
                properties:
                  data: {type: array, items: {$ref: '#/components/schemas/Customer'}}
                  has_more: {type: boolean}
                  total: {type: integer}
  /customers/count#reset:
    delete: {responses: {204: {}}}
  /customers/count:
    get: {responses: {200: {content: {application/json: {example: 7}}}}}
  /customers/{id}:
    get: {responses: {200: *customer, 404: *error}}
    patch: {requestBody: *input, responses: {200: *customer}}
    delete: {responses: {204: {}}}
  /customers/{id}/notes:
    post: {requestBody: *note, responses: {200: *note}}
  /customers/{id}/notes/{note_id}:
    get: {responses: {200: *note}}
components:
  schemas:
    Customer:
      type: object
      required: [id, kind]
      properties:
        id: {type: string}
        kind: {enum: [customer]}
        status: {enum: [canceled, active]}
        name: {type: string, nullable: true}
        balance: {type: integer, default: 0}
        password: {type: string, writeOnly: true}
        tags: {type: array, items: {type: integer}}
        metadata: {type: object, additionalProperties: {type: string}}
)";

std::string path_of(const Json& customer) {
  return "/customers/" + customer["id"].get<std::string>();
}

std::string names_in(const Json& page) {
  std::string names;
  for (const Json& customer : page["data"]) names += customer["name"].get<std::string>();
  return names + (page["has_more"] == true ? "+" : "");
}

TEST(StatefulMock, WhatIsCreatedCanBeReadUpdatedAndDeleted) {
  Served shop(kShop, {.is_stateful = true});
  Json customer =
      shop.expect(201, "POST /api/customers", R"({"name": "Ada", "password": "p", "metadata": {"a": "1"}})");
  const std::string path = path_of(customer);
  Json expected = yaml("{kind: customer, status: active, name: Ada, balance: 0, metadata: {a: '1'}}");
  expected["id"] = customer["id"];
  EXPECT_EQ(customer, expected);
  EXPECT_EQ(shop.expect(200, "GET " + path), expected);

  expected.update(yaml("{balance: 5, metadata: {a: '1', b: '2'}}"));
  EXPECT_EQ(shop.expect(200, "PATCH " + path, R"({"balance": 5, "metadata": {"b": "2"}})"), expected);
  EXPECT_EQ(shop.expect(200, "GET /customers")["data"], Json::array({expected}));

  shop.expect(204, "DELETE " + path);
  const Json gone = shop.expect(404, "GET " + path);
  EXPECT_EQ(gone["problem"], "yes");
  EXPECT_THAT(gone["message"].get<std::string>(), HasSubstr("there is no 'cus_"));
  shop.expect(404, "DELETE " + path);
  EXPECT_EQ(shop.expect(200, "GET /customers/count"), 7);
  shop.expect(204, "DELETE /customers/count");
}

TEST(StatefulMock, FormsHaveBracketsAndTypes) {
  Served shop(kShop, {.is_stateful = true});
  const Json customer = shop.expect(
      201, "POST /customers", "name=A+%26+B&balance=-3&tags[1]=8&tags[0]=7&metadata%5Ba%5D=1&metadata[b]=2");
  EXPECT_EQ(Json::array({customer["name"], customer["balance"], customer["tags"], customer["metadata"]}),
            yaml("- A & B\n- -3\n- [7, 8]\n- {a: '1', b: '2'}"));
  const Json changed = shop.expect(200, "PATCH " + path_of(customer), "metadata[a]=&tags[]=1&tags[]=2");
  EXPECT_EQ(Json::array({changed["tags"], changed["metadata"]}), yaml("- [1, 2]\n- {b: '2'}"));

  const Reply parts = shop.send(
      "POST /customers", "--b\r\nContent-Disposition: form-data; name=\"balance\"\r\n\r\n9\r\n--b--\r\n",
      {{"Content-Type", "multipart/form-data; boundary=b"}});
  EXPECT_EQ(Json::parse(parts.body)["balance"], 9);
}

TEST(StatefulMock, ARefusedRequestChangesNothing) {
  Served shop(kShop, {.is_stateful = true});
  EXPECT_EQ(shop.expect(400, "POST /customers", "balance=lots")["message"],
            R"(body.balance must be of type integer, not "lots")");
  shop.expect(400, "POST /customers", "name=a&name[b]=c");
  shop.expect(400, "POST /customers", "name=%ff");
  shop.expect(400, "GET /customers?limit=101");
  shop.expect(404, "GET /suppliers");
  EXPECT_EQ(shop.send("POST /customers", "<a/>", {{"Content-Type", "text/xml"}}).status, 415);
  EXPECT_EQ(shop.send("PUT /customers").headers, (http::Headers{{"Allow", "GET, POST"}}));
  EXPECT_TRUE(shop.state.entries().empty());
}

TEST(StatefulMock, ListsArePagedAndFiltered) {
  Options options{.is_stateful = true};
  for (const char* name : {"e", "d", "c", "b", "a"})
    options.data.push_back({"/customers", to_text({{"id", name}, {"name", name}})});
  Served shop(kShop, options);
  for (const auto& [query, names] :
       std::vector<std::pair<std::string, std::string>>{{"", "ed+"},
                                                        {"limit=9", "edcba"},
                                                        {"starting_after=d", "cb+"},
                                                        {"starting_after=c", "ba"},
                                                        {"page=3", "a"},
                                                        {"page=4", ""},
                                                        {"name=a,c", "ca"}}) {
    EXPECT_EQ(names_in(shop.expect(200, "GET /customers?" + query)), names) << query;
  }
  EXPECT_EQ(shop.expect(200, "GET /customers")["total"], 5);
  shop.expect(400, "GET /customers?starting_after=z");
}

TEST(StatefulMock, WhatIsBeneathAnObjectGoesWithIt) {
  Served shop(kShop, {.is_stateful = true,
                      .data = {{"/customers", R"({"id": "a"})"}, {"/customers", R"({"id": "ab"})"}}});
  shop.expect(404, "POST /customers/z/notes", "{}");
  for (const char* id : {"a", "ab"})
    EXPECT_EQ(shop.expect(200, fmt::format("POST /customers/{}/notes", id), R"({"text": "hi"})"),
              yaml("{id: 1, text: hi}"));
  shop.expect(409, "POST /customers/a/notes", R"({"id": 1})");
  shop.expect(204, "DELETE /customers/a");
  shop.expect(404, "GET /customers/a/notes/1");
  shop.expect(200, "GET /customers/ab/notes/1");
}

TEST(StatefulMock, ACopyOfTheStateGoesItsOwnWay) {
  Served shop(kShop, {.is_stateful = true});
  const std::string path = path_of(shop.expect(201, "POST /customers"));
  const State before = shop.state;
  const Json next = shop.expect(201, "POST /customers");
  shop.expect(204, "DELETE " + path);
  shop.state = before;
  shop.expect(200, "GET " + path);
  EXPECT_EQ(shop.expect(201, "POST /customers"), next);
}

TEST(StatefulMock, SeedDataMustSuitTheDocument) {
  const auto seeded = [](const char* path, const char* object) {
    return error_of([&] { Served(kShop, {.is_stateful = true, .data = {{path, object}}}); });
  };
  EXPECT_THAT(seeded("/clients", "{}"), HasSubstr("no such collection"));
  EXPECT_THAT(seeded("/customers", R"({"balance": "x"})"), HasSubstr("balance must be of type integer"));
}

TEST(StatefulMock, OverridesFixRepliesAndInjectErrorsAndDelays) {
  Served shop(
      kShop,
      {.is_stateful = true,
       .overrides = {
           {.method = "GET", .path = "/customers/*", .body = R"({"fixed":true})", .headers = {{"X-A", "b"}}},
           {.method = "POST", .status = 503, .times = 2},
           {.method = "POST", .delay_ms = 70},
           {.path = "/customers", .status = 500, .per_million = 250'000}}});
  EXPECT_EQ(shop.expect(200, "GET /api/customers/any"), yaml("fixed: true"));
  EXPECT_EQ(shop.send("GET /customers/any").headers, (http::Headers{{"X-A", "b"}}));
  for (int time = 0; time < 2; ++time) EXPECT_EQ(shop.expect(503, "POST /customers")["problem"], "yes");
  const Reply late = shop.send("POST /customers");
  EXPECT_EQ(std::pair(late.status, late.delay), std::pair(201U, Millis(70)));
  int failures = 0;
  for (int time = 0; time < 400; ++time) failures += shop.send("GET /customers").status == 500 ? 1 : 0;
  EXPECT_NEAR(failures, 100, 30);
}

TEST(StaticMock, RemembersNothingAndGivesTheStatusThatIsPreferred) {
  Served shop(kShop);
  EXPECT_EQ(shop.expect(200, "GET /customers/any")["kind"], "customer");
  shop.expect(204, "DELETE /customers/any");
  EXPECT_EQ(shop.send("GET /customers/any", "", {{"Prefer", "code=404"}}).status, 404);
  EXPECT_EQ(shop.send("GET /customers/any", "", {{"Prefer", "code=418"}}).status, 400);
}

}  // namespace
}  // namespace cubby::mock
