#include <algorithm>
#include <cmath>

#include "base/host.hpp"
#include "base/inet.hpp"
#include "base/text.hpp"
#include "blueprint/service_reader.hpp"
#include "mock/bundle.hpp"
#include "mock/mock.hpp"

namespace cubby::blueprint {
namespace {

constexpr std::size_t kMaxOverrides = 256;
constexpr Millis kMaxDelay = std::chrono::minutes(10);

void read_header(const std::string& name, const std::string& value, mock::Override& rule) {
  const std::string lower = to_lower(name);
  const bool is_token =
      !name.empty() && lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos;
  if (!is_token || printable(value) != value)
    fail(Errc::invalid_argument, "{} is not a header of one line", in_quotes(name));
  if (mock::is_framing_header(name)) fail(Errc::invalid_argument, "the mock sets {} itself", name);
  rule.headers.push_back({name, value});
}

mock::Override read_override(Reader& reader, const Node& node) {
  mock::Override rule;
  const auto method = [&](const Node& value) {
    rule.method = reader.text(value);
    std::ranges::transform(rule.method, rule.method.begin(), [](char c) {
      return c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
    });
  };
  const auto path = [&](const Node& value) {
    rule.path = reader.text(value);
    if (!rule.path.starts_with('/') || rule.path.find('?') != std::string::npos)
      fail(Errc::invalid_argument, "it must start with /, and have no query");
  };
  const auto headers = [&](const Node& value) {
    reader.pairs(
        value, [&](const Node& name, const Node& text) { read_header(name.text, reader.text(text), rule); });
  };
  const auto delay = [&](const Node& value) {
    const Millis time = parse_duration(reader.text(value));
    if (time > kMaxDelay) fail(Errc::invalid_argument, "it can be {} at most", format_duration(kMaxDelay));
    rule.delay_ms = static_cast<std::uint64_t>(time.count());
  };
  const auto rate = [&](const Node& value) {
    const double share = parse_decimal(reader.text(value));
    if (share > 1) fail(Errc::invalid_argument, "it must be from 0 to 1");
    rule.per_million = static_cast<std::uint64_t>(std::llround(share * 1e6));
  };
  reader.mapping(node,
                 {{"method", method},
                  {"path", path},
                  {"headers", headers},
                  {"delay", delay},
                  {"rate", rate},
                  {"status", [&](const Node& value) { rule.status = reader.number(value, 200, 599); }},
                  {"body", [&](const Node& value) { rule.body = reader.json(value); }},
                  {"times", [&](const Node& value) { rule.times = reader.number(value, 1, kMaxSize); }}});
  return rule;
}

// Lists of objects by their collections' paths, or the name of a file that has those.
void read_data(Reader& reader, const Node& node, mock::Options& options) {
  mock::Json data;
  if (node.kind != Node::Kind::scalar) {
    data = mock::Json::parse(reader.json(node));
  } else if (const std::string* text = reader.file(reader.text(node))) {
    data = mock::parse_file(reader.text(node), *text);
  } else {
    return;
  }
  if (!data.is_object())
    fail(Errc::invalid_argument, "it must give a list of objects for each path, such as /customers");
  for (const auto& [path, objects] : mock::members_of(data)) {
    if (!objects.is_array()) fail(Errc::invalid_argument, "{} must have a list of objects", in_quotes(path));
    for (const mock::Json& object : objects) options.data.push_back({path, mock::to_text(object)});
  }
}

void read_document(Reader& reader, const Node& node, Mock& mock) {
  const std::string given = reader.text(node);
  if (given.find("://") != std::string::npos)
    fail(Errc::unsupported,
         "a URL is not fetched; save the document beside the blueprint, and name that file");
  const auto read = [&](const std::string& path) -> std::optional<std::string> {
    const std::string* const text = reader.file(path);
    return text != nullptr ? std::optional(*text) : std::nullopt;
  };
  std::optional<std::string> bundle = mock::bundle(reader.path(given), read);
  if (!bundle) return;
  mock.spec = in_context(printable(given), [&] { return std::make_shared<const mock::Spec>(*bundle); });
  mock.bundle = std::move(*bundle);
}

}  // namespace

std::optional<Mock> read_mock(Reader& reader, const Node& node) {
  bool is_enabled = true;
  if (const Node* flag = member_of(node, "enabled"))
    reader.attempt(*flag, [&](const Node& value) {
      is_enabled = in_context("enabled", [&] { return reader.flag(value); });
    });
  if (!is_enabled) return std::nullopt;

  Mock mock;
  const auto mode = [&](const Node& value) {
    const std::string word = reader.text(value);
    mock.options.is_stateful = word == "stateful" || word == "ai-stateful";
    if (!mock.options.is_stateful && word != "static")
      fail(Errc::invalid_argument, "{} is neither static nor stateful", in_quotes(word));
  };
  const auto host = [&](const Node& value) {
    const std::string name = parse_host(reader.text(value));
    if (Address::parse(name) || name.find('.') == std::string::npos || gateway::is_loopback(name))
      fail(Errc::invalid_argument, "{} is not the name of an outside host, such as api.example.com",
           in_quotes(name));
    mock.hosts.push_back(name);
  };
  const auto rule = [&](const Node& value) {
    if (mock.options.overrides.size() == kMaxOverrides)
      fail(Errc::too_large, "a mock can have {} overrides", kMaxOverrides);
    mock.options.overrides.push_back(read_override(reader, value));
  };
  reader.mapping(
      node, {{"enabled", [](const Node&) {}},
             {"mode", mode},
             {"openapi", [&](const Node& value) { read_document(reader, value, mock); }},
             {"seed", [&](const Node& value) { mock.options.seed = reader.number(value, 0, UINT64_MAX); }},
             {"data", [&](const Node& value) { read_data(reader, value, mock.options); }},
             {"hosts", [&](const Node& value) { reader.list(value, host); }},
             {"overrides", [&](const Node& value) { reader.list(value, rule); }}});
  if (member_of(node, "openapi") == nullptr)
    reader.complain(node.place, "a mock needs `openapi`: the file that describes its API");
  if (const Node* data = member_of(node, "data"); data != nullptr && mock.spec) {
    reader.attempt(*data, [&](const Node&) {
      if (!mock.options.is_stateful) fail(Errc::invalid_argument, "`data` needs `mode: stateful`");
      mock::first_state(*mock.spec, mock.options);
    });
  }
  return mock;
}

}  // namespace cubby::blueprint
