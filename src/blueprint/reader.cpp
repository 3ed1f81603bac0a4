#include "blueprint/reader.hpp"

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "blueprint/spelling.hpp"
#include "blueprint/variables.hpp"
#include "document/json.hpp"

namespace cubby::blueprint {
namespace {

constexpr std::size_t kMaxErrors = 200;
constexpr std::size_t kMaxWanted = 2000;
constexpr std::size_t kMaxFilled = 16_MiB;
constexpr std::size_t kMaxRead = 48_MiB;

// A value that depends on a variable that is not at hand yet.
struct Undecided : std::exception {};

// A line that needs no shell gets none, since an image's entry point may look at the first word.
Words words_of_line(const std::string& line) {
  const std::vector<std::string_view> parts = words(line);
  const bool needs_shell = parts.empty() ||
                           line.find_first_of("|&;<>()$`\\\"'*?[]{}#~!\n") != std::string::npos ||
                           parts[0].find('=') != std::string_view::npos || parts[0] == "exec" ||
                           parts[0] == "exit" || parts[0] == ".";
  return needs_shell ? Words{"/bin/sh", "-c", line} : Words(parts.begin(), parts.end());
}

std::string advice_for(const std::string& key, const Reader::Keys& keys) {
  static const std::map<std::string, std::string> of_other_tools{
      {"environment", "env"},     {"healthcheck", "health"}, {"volumes", "copy"},    {"cmd", "command"},
      {"working_dir", "workdir"}, {"mem_limit", "memory"},   {"resources", "limits"}};
  Words known;
  for (const auto& entry : keys) known.push_back(entry.first);
  const auto other = of_other_tools.find(key);
  const std::string meant = other != of_other_tools.end() && keys.contains(other->second)
                                ? other->second
                                : likely_meant(key, known);
  return meant.empty() ? "those that belong here are " + join(known, ", ")
                       : fmt::format("did you mean '{}'?", meant);
}

}  // namespace

const Node* member_of(const Node& node, std::string_view key) {
  const auto found =
      std::ranges::find(node.members, key, [](const auto& member) { return member.first->text; });
  return found == node.members.end() || found->second->is_null() ? nullptr : found->second.get();
}

void Reader::complain(Place place, std::string message) {
  if (reading_.errors.size() < kMaxErrors) reading_.errors.insert({place, std::move(message)});
}

void Reader::attempt(const Node& node, const Read& read) {
  try {
    read(node);
  } catch (const Error& error) {
    complain(node.place, error.what());
  } catch (const Undecided&) {
    return;
  }
}

void Reader::pairs(const Node& node, const std::function<void(const Node&, const Node&)>& read) {
  if (node.kind != Node::Kind::mapping)
    fail(Errc::invalid_argument, "lines of the form `key: value` belong here");
  std::map<std::string_view, Place> seen;
  for (const auto& member : node.members) {
    const Node& key = *member.first;
    if (const auto [first, is_new] = seen.emplace(key.text, key.place); !is_new)
      complain(key.place, fmt::format("{} is a duplicate of the one on line {}", in_quotes(key.text),
                                      first->second.line));
    attempt(*member.second, [&](const Node& value) { read(key, value); });
  }
}

void Reader::mapping(const Node& node, const Keys& keys) {
  pairs(node, [&](const Node& key, const Node& value) {
    const auto known = keys.find(key.text);
    if (known == keys.end() && !key.text.starts_with("x-"))
      complain(key.place, fmt::format("unknown key {}; {}", in_quotes(key.text), advice_for(key.text, keys)));
    if (known != keys.end() && !value.is_null()) in_context(key.text, [&] { known->second(value); });
  });
}

void Reader::list(const Node& node, const Read& read) {
  if (node.kind != Node::Kind::list) attempt(node, read);
  for (const document::NodePtr& item : node.items) attempt(*item, read);
}

std::string Reader::filled(std::string_view text) {
  bool is_decided = true;
  const auto look_up = [&](const std::string& name) -> std::optional<std::string> {
    if (const auto found = sources_.variables.find(name); found != sources_.variables.end())
      return found->second;
    if (!sources_.has_variables) return std::nullopt;
    if (reading_.wanted_variables.size() >= kMaxWanted)
      fail(Errc::too_large, "there are over {} variables", kMaxWanted);
    reading_.wanted_variables.insert(name);
    is_decided = false;
    return "?";
  };
  std::string result = fill_in(text, look_up);
  if (!is_decided) throw Undecided();
  filled_bytes_ += result.size();
  if (filled_bytes_ > kMaxFilled)
    fail(Errc::too_large, "filled in, the blueprint is over {}", format_size(kMaxFilled));
  if (result.find('\0') != std::string::npos || !is_utf8(result))
    fail(Errc::invalid_argument, "it must be UTF-8 text, with no zero byte");
  return result;
}

std::string Reader::text(const Node& node) {
  if (node.kind != Node::Kind::scalar)
    fail(Errc::invalid_argument, "a single value belongs here; if this is one, put it in quotes");
  return filled(node.text);
}

bool Reader::flag(const Node& node) {
  const std::string word = to_lower(text(node));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  fail(Errc::invalid_argument, "{} is neither true nor false", in_quotes(word));
}

std::uint64_t Reader::number(const Node& node, std::uint64_t least, std::uint64_t most) {
  const std::string digits = text(node);
  const auto value = parse_number<std::uint64_t>(digits);
  if (!value || *value < least || *value > most)
    fail(Errc::invalid_argument, "{} is not a whole number from {} to {}", in_quotes(digits), least, most);
  return *value;
}

Words Reader::command(const Node& node) {
  if (node.kind != Node::Kind::list) return words_of_line(text(node));
  Words words;
  list(node, [&](const Node& word) { words.push_back(text(word)); });
  return words;
}

sandbox::Environment Reader::variables(const Node& node) {
  sandbox::Environment env;
  const auto set = [&](const std::string& name, std::string value) {
    sandbox::check_command({.argv = {"true"}, .env = {{name, value}}});
    env[name] = std::move(value);
  };
  const auto value_of = [&](const Node& value) { return value.is_null() ? "" : text(value); };
  if (node.kind == Node::Kind::mapping) {
    pairs(node, [&](const Node& name, const Node& value) { set(name.text, value_of(value)); });
    return env;
  }
  list(node, [&](const Node& item) {
    std::string name;
    std::string value;
    if (item.kind == Node::Kind::scalar) {
      const std::string line = text(item);
      name = cut(line, '=').first;
      value = name == line ? filled("${" + name + "}") : line.substr(name.size() + 1);
    } else if (member_of(item, "name") == nullptr && item.members.size() == 1) {
      name = item.members[0].first->text;
      value = value_of(*item.members[0].second);
    } else {
      mapping(item, {{"name", [&](const Node& given) { name = text(given); }},
                     {"value", [&](const Node& given) { value = text(given); }}});
    }
    if (env.contains(name)) fail(Errc::invalid_argument, "the variable {} is a duplicate", in_quotes(name));
    set(name, std::move(value));
  });
  return env;
}

std::string Reader::json(const Node& node) {
  nlohmann::json whole = document::to_json(node);
  for (std::vector pending{&whole}; !pending.empty();) {
    nlohmann::json& value = *pending.back();
    pending.pop_back();
    if (value.is_string()) value = filled(value.get<std::string>());
    if (!value.is_structured()) continue;
    for (nlohmann::json& part : value) pending.push_back(&part);
  }
  return whole.dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

std::string Reader::path(const std::string& given) const {
  if (given.empty() || given.size() >= PATH_MAX)
    fail(Errc::invalid_argument, "{} is not a path", in_quotes(given));
  std::string normal = std::filesystem::path(given).lexically_normal();
  if (normal.size() > 1 && normal.ends_with('/')) normal.pop_back();
  if (sources_.is_confined && (normal.starts_with('/') || normal == ".." || normal.starts_with("../")))
    fail(Errc::permission_denied, "{} is not beneath the blueprint's folder, and nothing else may be read",
         in_quotes(given));
  return normal;
}

bool Reader::is_at_hand(const std::string& path) {
  if (const auto reason = sources_.unreadable.find(path); reason != sources_.unreadable.end())
    fail(Errc::not_found, "cannot read {}: {}", in_quotes(path), printable(reason->second));
  if (sources_.files.contains(path) || sources_.folders.contains(path)) return true;
  if (reading_.wanted_paths.size() >= kMaxWanted)
    fail(Errc::too_large, "there are over {} files", kMaxWanted);
  reading_.wanted_paths.insert(path);
  return false;
}

std::string Reader::folder(const std::string& given) {
  std::string normal = path(given);
  if (is_at_hand(normal) && !sources_.folders.contains(normal))
    fail(Errc::invalid_argument, "{} is a file, and a folder belongs here", in_quotes(given));
  return normal;
}

const std::string* Reader::file(const std::string& given) {
  const std::string normal = path(given);
  if (!is_at_hand(normal)) return nullptr;
  if (!sources_.files.contains(normal))
    fail(Errc::invalid_argument, "{} is a folder, and a file belongs here", in_quotes(given));
  read_bytes_ += sources_.files.at(normal).size();
  if (read_bytes_ > kMaxRead)
    fail(Errc::too_large, "the blueprint's scripts and documents are over {} in all", format_size(kMaxRead));
  return &sources_.files.at(normal);
}

}  // namespace cubby::blueprint
