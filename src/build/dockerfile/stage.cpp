#include "build/dockerfile/stage.hpp"

#include <algorithm>

#include "base/fs.hpp"
#include "base/inet.hpp"
#include "base/text.hpp"
#include "sandbox/settings.hpp"

namespace cubby::build {

using nlohmann::json;
using Words = std::vector<std::string>;

namespace {

constexpr std::size_t kMaxSettings = 1_MiB;

void check_size(const Variables& variables) {
  std::size_t size = 0;
  for (const auto& [name, value] : variables) size += name.size() + value.size() + 256;
  if (size > kMaxSettings) fail(Errc::too_large, "the variables are over {}", format_size(kMaxSettings));
}

}  // namespace

void declare_arguments(const Instruction& instruction, char escape, const ArgumentSources& sources,
                       Variables& variables, Effort& effort) {
  const Words all = raw_words(instruction.rest, escape);
  if (all.size() > 100) fail(Errc::too_large, "it can declare 100 names");
  for (const std::string& word : all) {
    const std::string name(cut(word, '=').first);
    if (name.empty()) fail(Errc::invalid_argument, "{} has no name", in_quotes(word));
    if (sources.given.contains(name)) {
      variables[name] = sources.given.at(name);
    } else if (name.size() < word.size()) {
      variables[name] = expand(cut(word, '=').second, variables, escape, effort);
    } else if (sources.global != nullptr && sources.global->contains(name)) {
      variables[name] = sources.global->at(name);
    }
    check_size(variables);
  }
}

Stage::Stage(const std::string& config, char escape)
    : config_(json::parse(config)),
      escape_(escape),
      env_(image::Config::parse(config).env),
      variables_(env_) {
  if (config_.contains("OnBuild") && !config_["OnBuild"].empty())
    fail(Errc::unsupported, "that image has ONBUILD instructions, which are not supported");
  if (!config_["Env"].is_array()) config_["Env"] = json::array();
  if (!env_.contains("PATH")) set_variable("PATH", sandbox::kDefaultPath);
}

Stage Stage::child() const {
  Stage stage = *this;
  stage.has_own_command_ = false;
  return stage;
}

std::string Stage::text_of(const char* key) const {
  return config_.contains(key) && config_[key].is_string() ? config_[key].get<std::string>() : "";
}

json& Stage::object_at(const char* key) {
  json& value = config_[key];
  if (!value.is_object()) value = json::object();
  return value;
}

std::string Stage::absolute(const std::string& path) const {
  return normal_path(path.starts_with('/') ? path : fmt::format("/{}/{}", text_of("WorkingDir"), path));
}

Words Stage::arguments_of(const Instruction& instruction) const {
  Words all = instruction.list.value_or(raw_words(instruction.rest, escape_));
  std::size_t size = 0;
  for (std::string& word : all) {
    word = instruction.list ? expand_document(word) : expand(word);
    size += word.size();
    if (size > kMaxSettings) fail(Errc::too_large, "its words are over {}", format_size(kMaxSettings));
  }
  return all;
}

Words Stage::in_shell(const std::string& line) const {
  Words argv = as_list(config_.value("Shell", json()).dump()).value_or(Words());
  if (argv.empty()) argv = {"/bin/sh", "-c"};
  argv.push_back(line);
  return argv;
}

std::vector<std::pair<std::string, std::string>> Stage::assignments(const Instruction& instruction) const {
  const Words all = raw_words(instruction.rest, escape_);
  if (all.at(0).find('=') == std::string::npos) {
    if (all.size() == 1) fail(Errc::invalid_argument, "it takes NAME=VALUE");
    return {{expand(all[0]), expand(trim(std::string_view(instruction.rest).substr(all[0].size())))}};
  }
  std::vector<std::pair<std::string, std::string>> pairs;
  std::size_t size = 0;
  for (const std::string& word : all) {
    const auto [name, value] = cut(word, '=');
    if (name.empty() || name.size() == word.size())
      fail(Errc::invalid_argument, "{} is not NAME=VALUE", in_quotes(word));
    pairs.emplace_back(expand(name), expand(value));
    size += pairs.back().first.size() + pairs.back().second.size() + 64;
    if (size > kMaxSettings / 4)
      fail(Errc::too_large, "its values are over {}", format_size(kMaxSettings / 4));
  }
  return pairs;
}

void Stage::set_variable(const std::string& name, const std::string& value) {
  if (name.empty() || name.find('=') != std::string::npos)
    fail(Errc::invalid_argument, "{} is not a variable's name", in_quotes(name));
  auto& entries = config_["Env"].get_ref<json::array_t&>();
  const auto is_it = [prefix = name + "="](const json& entry) {
    return entry.get_ref<const std::string&>().starts_with(prefix);
  };
  const auto old = env_.contains(name) ? std::ranges::find_if(entries, is_it) : entries.end();
  (old != entries.end() ? *old : entries.emplace_back()) = name + "=" + value;
  variables_[name] = env_[name] = value;
}

void Stage::expose(const std::string& ports) {
  const auto [range, given] = cut(ports, '/');
  const std::string protocol = given.empty() ? "tcp" : to_lower(given);
  if (protocol != "tcp" && protocol != "udp" && protocol != "sctp")
    fail(Errc::invalid_argument, "{} is not tcp, udp or sctp", in_quotes(given));
  const auto [first, last] = cut(range.substr(range.rfind(':') + 1), '-');
  const unsigned end = parse_port(last.empty() ? first : last);
  if (end < parse_port(first)) fail(Errc::invalid_argument, "{} is no range of ports", in_quotes(range));
  json& exposed = object_at("ExposedPorts");
  if (exposed.size() + end - parse_port(first) > 20'000)
    fail(Errc::too_large, "an image can expose 20000 ports");
  for (unsigned port = parse_port(first); port <= end; ++port)
    exposed[fmt::format("{}/{}", port, protocol)] = json::object();
}

void Stage::set_health_check(const Instruction& instruction) {
  const std::string_view word = words(instruction.rest).at(0);
  const std::string command(trim(std::string_view(instruction.rest).substr(word.size())));
  if (to_lower(word) == "none" && command.empty()) {
    config_["Healthcheck"] = {{"Test", json::array({"NONE"})}};
    return;
  }
  if (to_lower(word) != "cmd" || command.empty())
    fail(Errc::invalid_argument, "it takes CMD and a command, or NONE");
  const std::optional<Words> list = as_list(command);
  Words test = list.value_or(Words{command});
  test.insert(test.begin(), list ? "CMD" : "CMD-SHELL");
  json check{{"Test", test}};
  for (const auto& [flag, key] : {std::pair{"interval", "Interval"},
                                  {"timeout", "Timeout"},
                                  {"start-period", "StartPeriod"},
                                  {"start-interval", "StartInterval"}}) {
    if (const auto value = instruction.flag(flag))
      check[key] = std::chrono::nanoseconds(parse_duration(expand(*value))).count();
  }
  if (const auto value = instruction.flag("retries")) {
    const auto count = parse_number<std::uint32_t>(expand(*value));
    if (!count) fail(Errc::invalid_argument, "--retries takes a whole number");
    check["Retries"] = *count;
  }
  config_["Healthcheck"] = std::move(check);
}

void Stage::apply(const Instruction& instruction) {
  const std::string& keyword = instruction.keyword;
  if (keyword == "ENV") {
    for (const auto& [name, value] : assignments(instruction)) set_variable(name, value);
  } else if (keyword == "LABEL") {
    for (const auto& [name, value] : assignments(instruction)) object_at("Labels")[name] = value;
  } else if (keyword == "WORKDIR") {
    config_["WorkingDir"] = absolute(expand(instruction.rest));
  } else if (keyword == "USER") {
    if (raw_words(instruction.rest, escape_).size() != 1)
      fail(Errc::invalid_argument, "it takes one USER or USER:GROUP");
    config_["User"] = expand(instruction.rest);
  } else if (keyword == "SHELL") {
    if (!instruction.list || instruction.list->empty())
      fail(Errc::invalid_argument, R"(it takes a list such as ["bash", "-c"])");
    config_["Shell"] = *instruction.list;
  } else if (keyword == "CMD" || keyword == "ENTRYPOINT") {
    // The command of the base was meant for its own entry point.
    if (!has_own_command_) config_.erase("Cmd");
    has_own_command_ = has_own_command_ || keyword == "CMD";
    config_[keyword == "CMD" ? "Cmd" : "Entrypoint"] = instruction.list.value_or(in_shell(instruction.rest));
  } else if (keyword == "EXPOSE") {
    for (const std::string& argument : arguments_of(instruction)) {
      for (const std::string_view ports : words(argument)) expose(std::string(ports));
    }
  } else if (keyword == "VOLUME") {
    for (const std::string& path : arguments_of(instruction)) {
      if (path.empty()) fail(Errc::invalid_argument, "a path is empty");
      object_at("Volumes")[path] = json::object();
    }
  } else {
    set_health_check(instruction);
  }
  check_size(variables_);
  if (config().size() > kMaxSettings)
    fail(Errc::too_large, "the image's settings are over {}", format_size(kMaxSettings));
}

}  // namespace cubby::build
