#include "guest/sudo.hpp"

#include <grp.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/home.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "guest/account.hpp"
#include "guest/elevator.hpp"

namespace cubby::guest {
namespace {

using Words = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

constexpr const char* kSecurePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
constexpr const char* kImagesSudo = "/usr/bin/sudo";
constexpr const char* kUsage = "usage: sudo [-EHinsSkv] [-u USER] [-g GROUP] [NAME=VALUE]... [--] COMMAND...";

struct Request {
  std::string user = "root";
  std::string group;
  bool keeps_all = false;
  bool wants_home = false;
  bool wants_shell = false;
  bool logs_in = false;
  bool needs_no_command = false;
  Words kept;
  Variables variables;
  Words command;
};

// As its short form.
std::string shortened(const std::string& word) {
  static const std::map<std::string_view, std::string_view> letters{
      {"--user", "-u"},    {"--group", "-g"}, {"--preserve-env", "-E"},    {"--set-home", "-H"},
      {"--login", "-i"},   {"--shell", "-s"}, {"--non-interactive", "-n"}, {"--stdin", "-S"},
      {"--validate", "-v"}};
  const auto [name, value] = cut(word, '=');
  const auto found = letters.find(name);
  return found == letters.end() ? word : fmt::format("{}{}", found->second, value);
}

// False if its last letter lacks the value that it takes.
bool take_letters(std::string_view letters, Request& request) {
  for (; !letters.empty(); letters.remove_prefix(1)) {
    const char letter = letters[0];
    if (letter == 'u' || letter == 'g' || letter == 'p') {
      if (letter != 'p') (letter == 'u' ? request.user : request.group) = letters.substr(1);
      return letters.size() > 1;
    }
    if (std::string_view("EHisnSAkKv").find(letter) == std::string_view::npos)
      fail(Errc::invalid_argument, "this sudo lacks that option\n{}", kUsage);
    request.keeps_all |= letter == 'E';
    request.wants_home |= letter == 'H';
    request.logs_in |= letter == 'i';
    request.wants_shell |= letter == 'i' || letter == 's';
    request.needs_no_command |= letter == 'k' || letter == 'K' || letter == 'v';
  }
  return true;
}

Request parse(const Words& words) {
  Request request;
  auto word = words.begin();
  for (; word != words.end() && *word != "--"; ++word) {
    const auto [name, value] = cut(*word, '=');
    if (word->starts_with("--preserve-env=")) {
      for (const std::string_view kept : split(value, ',')) request.kept.emplace_back(kept);
    } else if (word->starts_with('-')) {
      const std::string letters = shortened(*word).substr(1);
      if (take_letters(letters, request)) continue;
      if (++word == words.end()) fail(Errc::invalid_argument, "{}", kUsage);
      take_letters(letters.back() + *word, request);
    } else if (name.size() < word->size() && name.find('/') == std::string_view::npos) {
      request.variables[std::string(name)] = value;
    } else {
      break;
    }
  }
  request.command.assign(word + (word != words.end() && *word == "--" ? 1 : 0), words.end());
  return request;
}

Variables environment_for(const Request& request, const Account& caller, const Account& target,
                          const Words& given) {
  Variables env = request.variables;
  env.insert({{"PATH", kSecurePath},
              {"USER", target.name},
              {"LOGNAME", target.name},
              {"SUDO_USER", caller.name},
              {"SUDO_UID", std::to_string(caller.uid)},
              {"SUDO_GID", std::to_string(caller.gid)}});
  if (!request.keeps_all || request.wants_home) env.emplace("HOME", target.home);
  for (const std::string& entry : given) {
    const auto [name, value] = cut(entry, '=');
    // Those that name the gateway's files are how programs come to trust it.
    if (request.keeps_all || name == "TERM" || name == "LANG" || name == "TZ" || name.starts_with("LC_") ||
        value.starts_with(home::kNetworkFiles) || std::ranges::count(request.kept, name) > 0) {
      env.emplace(name, value);
    }
  }
  env.emplace("SHELL", target.shell);
  return env;
}

}  // namespace

int run_sudo(const Words& arguments) {
  if (::geteuid() != 0) {
    if (const auto code = ask_for_sudo(arguments)) return *code;
  } else if (exists(AT_FDCWD, kImagesSudo) && exists(AT_FDCWD, "/etc/sudoers.d/user")) {
    Words argv = arguments;
    argv.insert(argv.begin(), "sudo");
    check(::execv(kImagesSudo, c_strings(argv).data()), "run {}", kImagesSudo);
  }
  Words env;
  for (char* const* entry = environ; *entry != nullptr; ++entry) env.emplace_back(*entry);
  return run_sudo_for(::getuid(), arguments, env);
}

int run_sudo_for(uid_t uid, const Words& arguments, const Words& given) {
  const Request request = parse(arguments);
  const Account caller = find_account(std::to_string(uid));
  if (caller.uid != 0 && caller.name != "user") fail(Errc::permission_denied, "only `user` may use sudo");
  if (request.command.empty() && !request.wants_shell) {
    if (request.needs_no_command) return 0;
    fail(Errc::invalid_argument, "{}", kUsage);
  }
  const Account target = find_account(request.user + (request.group.empty() ? "" : ":" + request.group));
  Variables env = environment_for(request, caller, target, given);

  check(::setuid(0), "become root; is this file set-user-id");
  check(::setgid(0), "become root's group");
  ::setgroups(0, nullptr);  // refused with a single id, where there are none
  become(target);

  Words argv = request.command;
  if (request.wants_shell) {
    argv = {target.shell};
    if (request.logs_in && ::chdir(target.home.c_str()) == 0) argv.emplace_back("-l");
    if (!request.command.empty()) argv.insert(argv.end(), {"-c", shell_join(request.command)});
  }
  const auto program = argv[0].find('/') != std::string::npos ? argv[0] : find_program(argv[0], env["PATH"]);
  if (!program) fail(Errc::not_found, "{}: command not found", argv[0]);
  Words entries;
  for (const auto& [name, value] : env) entries.push_back(fmt::format("{}={}", name, value));
  return check(::execvpe(program->c_str(), c_strings(argv).data(), c_strings(entries).data()), "run {}",
               *program);
}

}  // namespace cubby::guest
