#include "mock/spec.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "document/json.hpp"

namespace cubby::mock {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 8> kMethods{{{"get", "GET"},
                                                                       {"put", "PUT"},
                                                                       {"post", "POST"},
                                                                       {"delete", "DELETE"},
                                                                       {"options", "OPTIONS"},
                                                                       {"head", "HEAD"},
                                                                       {"patch", "PATCH"},
                                                                       {"trace", "TRACE"}}};
constexpr std::size_t kMaxHops = 64;
constexpr std::size_t kMaxPrefixes = 64;

std::vector<std::string_view> segments_of(std::string_view path) {
  std::vector<std::string_view> segments = split(path, '/');
  std::erase(segments, "");
  return segments;
}

// `holds_names` says that the keys here are the author's own words, and not the format's.
// NOLINTNEXTLINE(misc-no-recursion): document::kMaxDepth bounds it
void walk(Json& node, bool holds_names, bool is_in_example, const std::function<void(Json&, bool)>& visit) {
  if (at(node, "$ref").is_string()) visit(node, is_in_example);
  if (!node.is_structured()) return;
  for (auto member = node.begin(); member != node.end(); ++member) {
    const std::string_view key = node.is_object() && !holds_names ? std::string_view(member.key()) : "";
    const bool is_data = key == "example" || key == "value" || key == "default" || key == "const" ||
                         (key == "examples" && member->is_array()) ||
                         (key.starts_with("x-") && key != "x-bundled");
    const bool has_names = key == "properties" || key == "responses" || key == "schemas" ||
                           key == "headers" || key == "parameters";
    walk(*member, has_names, is_in_example || is_data, visit);
  }
}

const Json* follow(const Json& document, std::string_view reference) {
  if (!reference.starts_with("#/")) return reference == "#" ? &document : nullptr;
  try {
    const std::string pointer(reference.substr(1));
    return &document.at(Json::json_pointer(percent_decode(pointer).value_or(pointer)));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

// Each parameter takes one character or more, up to the text that follows it.
bool match_segment(std::string_view pattern, std::string_view text,
                   std::map<std::string, std::string>& found) {
  for (std::size_t open = pattern.find('{'); open != std::string_view::npos; open = pattern.find('{')) {
    if (!text.starts_with(pattern.substr(0, open))) return false;
    text.remove_prefix(open);
    const auto [name, rest] = cut(pattern.substr(open + 1), '}');
    const std::string_view next = rest.substr(0, rest.find('{'));
    const std::size_t end = next == rest ? text.rfind(next) : text.find(next, 1);
    if (end == 0 || end == std::string_view::npos) return false;
    found[std::string(name)] = text.substr(0, end);
    text.remove_prefix(end);
    pattern = rest;
  }
  return pattern == text;
}

// Less is more specific.
std::vector<int> vagueness(const std::vector<std::string_view>& segments) {
  std::vector<int> ranks;
  ranks.reserve(segments.size());
  for (const std::string_view segment : segments) {
    const bool is_parameter = segment.starts_with('{') && segment.find('}') == segment.size() - 1;
    ranks.push_back(static_cast<int>(is_parameter) +
                    static_cast<int>(segment.find('{') != std::string_view::npos));
  }
  return ranks;
}

// The same for paths that differ only in their parameters' names.
std::string outline_of(const std::vector<std::string_view>& segments) {
  std::string outline;
  for (const std::string_view segment : segments)
    outline.append("/").append(segment.starts_with('{') ? "{}" : segment);
  return outline;
}

}  // namespace

void for_each_reference(Json& document, const std::function<void(Json&, bool)>& visit) {
  walk(document, false, false, visit);
}

std::vector<std::string_view> Path::segments() const {
  // Some documents tell two operations apart by a query or a fragment.
  return segments_of(std::string_view(text).substr(0, text.find_first_of("?#")));
}

Spec::Spec(std::string_view json) : document_(document::parse_json(json)) {
  if (find(document_, "swagger") != nullptr)
    fail(Errc::unsupported, "it is Swagger 2.0; convert it to OpenAPI 3, as swagger2openapi does");
  const std::string version = bare_text(at(document_, "openapi"));
  if (!version.starts_with("3."))
    fail(Errc::invalid_argument, "it is not OpenAPI 3: it lacks `openapi: 3.x.y`");
  is_3_1_ = !version.starts_with("3.0");
  link_references();
  read_servers(document_);
  read_paths();
  if (paths_.empty()) fail(Errc::invalid_argument, "it has no paths to serve");
}

void Spec::link_references() {
  for_each_reference(document_, [&](const Json& holder, bool is_in_example) {
    const std::string_view reference = text_of(holder["$ref"]);
    const Json* const target = follow(document_, reference);
    if (target == nullptr && !is_in_example)
      fail(Errc::invalid_argument, "the reference {} leads nowhere", in_quotes(reference));
    if (target != nullptr) targets_[&holder] = target;
  });
}

void Spec::read_servers(const Json& holder) {
  for (const Json& server : items_of(at(holder, "servers"))) {
    std::string url(text_of(at(server, "url")));
    for (const auto& [name, variable] : members_of(at(server, "variables"))) {
      if (const std::size_t start = url.find("{" + name + "}"); start != std::string::npos)
        url.replace(start, name.size() + 2, bare_text(at(variable, "default")));
    }
    if (const std::size_t host = url.find("//"); host != std::string::npos)
      url.erase(0, url.find('/', host + 2));
    const std::string prefix = outline_of(segments_of(url));
    if (!prefix.empty() && prefixes_.size() < kMaxPrefixes && std::ranges::count(prefixes_, prefix) == 0)
      prefixes_.push_back(prefix);
  }
}

void Spec::read_paths() {
  std::map<std::string, Path*> by_outline;
  for (const auto& [text, reference] : members_of(at(document_, "paths"))) {
    if (!text.starts_with('/')) continue;
    const Json& definition = resolve(reference);
    read_servers(definition);
    Path& path = paths_[text] = {.text = text};
    for (const auto& [key, method] : kMethods) {
      if (!at(definition, key).is_object()) continue;
      Operation& operation = path.operations[method] = {.definition = &definition[key]};
      std::map<std::pair<std::string_view, std::string_view>, const Json*> parameters;
      for (const Json* holder : {&definition, operation.definition}) {
        for (const Json& parameter : items_of(at(*holder, "parameters"))) {
          const Json& resolved = resolve(parameter);
          parameters[{text_of(at(resolved, "in")), text_of(at(resolved, "name"))}] = &resolved;
        }
      }
      for (const auto& parameter : parameters) operation.parameters.push_back(parameter.second);
    }
    const std::vector<std::string_view> segments = path.segments();
    path.is_item = !segments.empty() && segments.back().starts_with('{') && segments.back().ends_with('}');
    by_length_.emplace(segments.size(), std::pair(segments, &path));
    by_outline.emplace(outline_of(segments), &path);
  }
  for (auto& [text, path] : paths_) {
    std::string outline = outline_of(path.segments());
    if (const auto item = by_outline.find(outline + "/{}"); item != by_outline.end() && item->second->is_item)
      path.item = item->second;
    while (!outline.empty() && path.parent == nullptr) {
      outline.erase(outline.rfind('/'));
      if (const auto parent = by_outline.find(outline); parent != by_outline.end())
        path.parent = parent->second;
    }
  }
}

const Json* Spec::target_of(const Json& node) const {
  const auto found = targets_.find(&node);
  return found == targets_.end() ? nullptr : found->second;
}

const Json& Spec::resolve(const Json& node) const {
  const Json* end = &node;
  for (std::size_t hops = 0; hops < kMaxHops; ++hops) {
    const Json* const next = target_of(*end);
    if (next == nullptr) return *end;
    end = next;
  }
  return nothing();
}

Match Spec::match_exactly(std::string_view path, const std::string& method) const {
  Match best;
  for (const std::string_view segment : segments_of(path))
    best.segments.push_back(percent_decode(segment).value_or(std::string(segment)));
  const auto [first, last] = by_length_.equal_range(best.segments.size());
  for (auto candidate = first; candidate != last; ++candidate) {
    const auto& [patterns, known] = candidate->second;
    std::map<std::string, std::string> found;
    const auto fits = [&](std::string_view pattern, const std::string& text) {
      return match_segment(pattern, text, found);
    };
    if (!std::ranges::equal(patterns, best.segments, fits)) continue;
    const auto rank = [&](const Path& one) { return std::pair(vagueness(one.segments()), !one.has(method)); };
    if (best.path != nullptr && rank(*best.path) <= rank(*known)) continue;
    best.path = known;
    best.parameters = std::move(found);
  }
  return best;
}

Match Spec::match(std::string_view path, const std::string& method) const {
  for (const std::string& prefix : prefixes_) {
    if (!path.starts_with(prefix) || (path.size() > prefix.size() && path[prefix.size()] != '/')) continue;
    if (Match match = match_exactly(path.substr(prefix.size()), method); match.path != nullptr) return match;
  }
  return match_exactly(path, method);
}

}  // namespace cubby::mock
