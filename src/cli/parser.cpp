#include "cli/parser.hpp"

#include <algorithm>
#include <csignal>

#include <CLI/CLI.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "cli/autostart.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"

namespace cubby::cli {
namespace {

using Words = std::vector<std::string>;

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
constexpr int kOwnFailure = 125;

std::string overview(std::string_view group) {
  std::string text = "Cubby runs commands in isolated sandboxes.\n\nUsage: cubby COMMAND [OPTIONS]\n\n";
  std::string example = group.empty() ? "cubby run -- python3 -c 'print(6*7)'" : "";
  for (const Command& command : commands()) {
    if (!command.name.starts_with(group)) continue;
    text += fmt::format("  {:<17}{}\n", command.name, command.summary);
    if (example.empty()) example = command.example;
  }
  return fmt::format(
      "{}\nExample:\n  {}\n\n`cubby COMMAND --help` shows its options, and `cubby --version` the release.\n",
      text, example);
}

// Takes the command's name off the front of `words`.
const Command* take_command(Words& words) {
  for (const Command& command : commands()) {
    const auto name = split(command.name, ' ');
    if (words.size() < name.size() || !std::equal(name.begin(), name.end(), words.begin())) continue;
    words.erase(words.begin(), words.begin() + std::ssize(name));
    return &command;
  }
  return nullptr;
}

bool takes_next_word(const Command& command, std::string_view word) {
  const auto takes_value = [&](const auto& matches) {
    return std::ranges::any_of(
        command.options, [&](const Option& option) { return !option.value.empty() && matches(option); });
  };
  if (word.starts_with("--")) return takes_value([&](const Option& option) { return option.name == word; });
  for (std::size_t at = 1; at < word.size(); ++at) {
    if (takes_value([&](const Option& option) { return option.letter == word[at]; })) {
      return at + 1 == word.size();
    }
  }
  return false;
}

// The program to run starts after `--`, or at the first word that is not ours. CLI11 never sees it.
Words take_program(const Command& command, Words& words) {
  auto positionals = std::ranges::count_if(command.options, &Option::is_positional);
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--" || (!word->starts_with('-') && positionals-- == 0)) {
      Words program(*word == "--" ? word + 1 : word, words.end());
      words.erase(word, words.end());
      return program;
    }
    if (word->starts_with('-') && takes_next_word(command, *word) && word + 1 != words.end()) ++word;
  }
  return {};
}

void declare(CLI::App& app, const Option& option, Words& values) {
  const std::string name(option.name);
  const std::string names = option.letter == 0 ? name : fmt::format("-{},{}", option.letter, name);
  const std::string help(option.help);
  if (!option.is_positional() && option.value.empty()) {
    app.add_flag_callback(names, [&values] { values = {"true"}; }, help)->disable_flag_override();
    return;
  }
  const auto keep = [&values](const CLI::results_t& results) {
    values = results;
    return true;
  };
  CLI::Option* declared = app.add_option(names, keep, help)->type_name(std::string(option.value));
  if (option.is_positional()) {
    declared->required(!option.is_optional)
        ->expected(1, option.repeats ? -1 : 1)
        ->allow_extra_args(option.repeats);
  }
  if (!option.is_positional() && option.repeats) {
    declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

std::string help_for(const Command& command) {
  std::string usage = fmt::format("cubby {}", command.name);
  std::string details;
  for (const Option& option : command.options) {
    if (option.is_optional) {
      usage += fmt::format(" [{}{}]", option.name, option.repeats ? "..." : "");
    } else if (option.is_positional()) {
      usage += fmt::format(" {}{}", option.name, option.repeats ? "..." : "");
    }
    const std::string letter = option.letter == 0 ? "" : fmt::format("-{}, ", option.letter);
    details +=
        fmt::format("  {:<27} {}\n", fmt::format("{}{} {}", letter, option.name, option.value), option.help);
  }
  return fmt::format("{}.\n\nUsage: {} [OPTIONS]{}\n\n{}\nExample:\n  {}\n", command.summary, usage,
                     command.takes_command ? " -- COMMAND..." : "", details, command.example);
}

// The commonest command lines have no option, and setting CLI11 up is a noticeable part of their time.
std::optional<decltype(Arguments::given)> only_positionals(const Command& command, const Words& words) {
  decltype(Arguments::given) given;
  for (const Option& option : command.options) {
    if (!option.is_positional()) continue;
    if (given.size() == words.size() && option.is_optional) break;
    if (given.size() == words.size() || words[given.size()].starts_with('-')) return std::nullopt;
    const std::string& word = words[given.size()];
    given[std::string(option.name)] = {word};
  }
  return given.size() == words.size() ? std::optional(given) : std::nullopt;
}

// Inside a sandbox, its name may be given but need not be.
void supply_own_name(const Command& command, Words& words) {
  const std::string own(trim(read_file_if_exists(AT_FDCWD, "/proc/sys/kernel/hostname").value_or("")));
  Words given;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with('-')) {
      given.push_back(*word);
    } else if (takes_next_word(command, *word) && word + 1 != words.end()) {
      ++word;
    }
  }
  const bool is_complete =
      std::ssize(given) >= std::ranges::count_if(command.options, &Option::is_positional);
  if (!is_complete && (given.empty() || (given[0] != own && given[0] != "self")))
    words.insert(words.begin(), "self");
}

// Nothing if help was asked for.
std::optional<Arguments> parse(const Command& command, Words words) {
  Arguments arguments;
  if (command.takes_command) arguments.command = take_program(command, words);
  if (const auto plain = only_positionals(command, words);
      plain && (!command.takes_command || !arguments.command.empty())) {
    arguments.given = *plain;
    return arguments;
  }
  CLI::App app;
  app.allow_extras();
  for (const Option& option : command.options)
    declare(app, option, arguments.given[std::string(option.name)]);
  try {
    std::ranges::reverse(words);
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (app.remaining_size() == 0) throw UsageError(printable(error.what()));
  }
  for (const std::string& extra : app.remaining()) {
    if (command.run == secret_set_command && !extra.starts_with('-')) {
      throw UsageError("give only the name; the value comes on stdin, where no other process can see it");
    }
    if (extra != "--") {
      throw UsageError(fmt::format("{} {}", extra.starts_with('-') ? "unknown option" : "unexpected argument",
                                   in_quotes(extra)));
    }
  }
  const bool has_own = arguments.has("--image") || arguments.has("--entrypoint");
  if (command.takes_command && arguments.command.empty() && !has_own && !command.command_is_optional) {
    throw UsageError("the command to run is missing; put it after --");
  }
  return arguments;
}

int run_found(const Command& command, Words words) {
  try {
    if (command.works_inside && is_inside_sandbox()) supply_own_name(command, words);
    if (const auto arguments = parse(command, std::move(words))) return command.run(*arguments);
    print(help_for(command));
    return 0;
  } catch (const UsageError& error) {
    say(fmt::format("{} (see `cubby {} --help`)", error.what(), command.name));
    return command.relays_exit_code ? kOwnFailure : kWrongUsage;
  } catch (const std::exception& error) {
    say(error.what());
    return command.relays_exit_code ? kOwnFailure : kFailed;
  }
}

}  // namespace

int run_command_line(Words words) {
  ensure_standard_fds();
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  if (const Command* command = take_command(words)) return run_found(*command, std::move(words));

  std::string group = words.empty() ? "" : words[0] + " ";
  if (std::ranges::none_of(commands(), [&](const Command& one) { return one.name.starts_with(group); }))
    group.clear();
  const std::size_t at = group.empty() ? 0 : 1;
  const std::string word = words.size() > at ? words[at] : "";
  if (word == "--help" || word == "-h" || word == "--version") {
    print(word == "--version" ? fmt::format("cubby {}\n", version()) : overview(group));
    return 0;
  }
  if (word.empty()) {
    print_to_stderr(overview(group));
  } else {
    say(fmt::format("unknown command {}; `cubby {}--help` lists them", in_quotes(group + word), group));
  }
  return kWrongUsage;
}

}  // namespace cubby::cli
