#include "build/template_steps.hpp"

#include "base/fs.hpp"
#include "base/text.hpp"
#include "build/everyday_user.hpp"
#include "build/step.hpp"
#include "build/trees.hpp"

namespace cubby::build {
namespace {

using Kind = TemplateStep::Kind;

constexpr const char* kStaging = "/.cubby-copy";

// Takes the source, the destination, the owner, the mode and the staging directory.
constexpr const char* kCopy = R"sh(set -e
make() { [ -d "$1" ] || { make "$(dirname "$1")" "$2"; mkdir "$1"; chown "$2" "$1"; }; }
[ -e "$1" ] || [ -L "$1" ] || { echo "the upload has no ${1#"$5"/}" >&2; exit 1; }
chown -hR "$3" "$1"
[ -z "$4" ] || [ -L "$1" ] || chmod -R "$4" "$1"
if [ -d "$1" ] && [ ! -L "$1" ]; then
  make "$2" "$3"
  find "$1" -mindepth 1 -maxdepth 1 -exec sh -c 'cp -af "$@" "$0/"' "$2" {} +
else
  case $2 in */) make "$2" "$3" ;; *) make "$(dirname "$2")" "$3" ;; esac
  cp -af "$1" "$2"
fi
rm -rf "$5")sh";

constexpr const char* kMakeDirectory = R"sh([ -d "$1" ] || { mkdir -p "$1" && chown "$2" "$1"; })sh";

// Only $NAME and ${NAME}.
std::string expand(std::string_view text, const sandbox::Settings& settings) {
  constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  const std::vector<std::string> variables = sandbox::environment_of(settings, {});
  std::string result;
  for (std::size_t at = text.find('$'); at != std::string_view::npos; at = text.find('$')) {
    result += text.substr(0, at);
    text.remove_prefix(at + 1);
    const std::size_t brace = text.starts_with('{') ? 1 : 0;
    const std::string_view name = text.substr(brace, text.find_first_not_of(kLetters, brace) - brace);
    if (name.empty() || (brace == 1 && !text.substr(name.size() + 1).starts_with('}'))) {
      result += '$';
      continue;
    }
    text.remove_prefix(name.size() + 2 * brace);
    for (const std::string& variable : variables) {
      if (cut(variable, '=').first == name) result += cut(variable, '=').second;
    }
    if (result.size() > 1_MiB) fail(Errc::too_large, "the value is too long");
  }
  return result.append(text);
}

// What a pattern names is the directory above its first wildcard.
std::string source_of(const std::string& pattern) {
  const std::string plain = pattern.substr(0, pattern.find_first_of("*?[{"));
  const std::string path =
      normal_path("/" + (plain == pattern ? plain : plain.substr(0, plain.rfind('/') + 1)));
  return path == "/" ? kStaging : kStaging + path;
}

std::string placed(const std::string& path, const sandbox::Settings& settings) {
  return path.starts_with('/') ? path : join_path(settings.directory, path);
}

std::string owner_of(const std::string& user) {
  return user.find(':') == std::string::npos && !parse_number<unsigned>(user) ? user + ":" : user;
}

sandbox::Command as_root(const char* script, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"/bin/sh", "-c", script, "sh"});
  return {.argv = std::move(arguments),
          .env = {{"PATH", sandbox::kDefaultPath}},
          .directory = "/",
          .user = "root"};
}

// Nothing if it changes only the settings.
std::optional<sandbox::Command> plan(const TemplateStep& step, bool single_id, sandbox::Settings& settings) {
  const std::vector<std::string>& arguments = step.arguments;
  if (arguments.size() < (step.kind == Kind::copy || step.kind == Kind::env ? 2 : 1))
    fail(Errc::invalid_argument, "it has too few arguments");
  const auto argument = [&](std::size_t at) { return at < arguments.size() ? arguments[at] : ""; };
  const auto user = [&](std::size_t at) {
    const std::string name = argument(at).empty() ? settings.user() : argument(at);
    return single_id && cut(name, ':').first == kEverydayUser ? "root" : name;
  };
  switch (step.kind) {
    case Kind::run: {
      sandbox::Command command = login_shell(arguments[0]);
      command.user = user(1);
      return command;
    }
    case Kind::copy:
      return as_root(kCopy, {source_of(arguments[0]), placed(arguments[1], settings), owner_of(user(2)),
                             argument(3), kStaging});
    case Kind::directory:
      settings.directory = normal_path(placed(arguments[0], settings));
      return as_root(kMakeDirectory, {settings.directory, owner_of(settings.user())});
    case Kind::user:
      settings.default_user = user(0);
      break;
    case Kind::env:
      for (std::size_t at = 0; at < arguments.size(); at += 2)
        settings.env[arguments[at]] = expand(argument(at + 1), settings);
      sandbox::check_changeable(settings);
      break;
  }
  return std::nullopt;
}

}  // namespace

sandbox::Command login_shell(std::string line) {
  return {.argv = {"/bin/bash", "-l", "-c", std::move(line)}};
}

Task<> do_step(Library& library, Order order, const sandbox::Settings& surroundings, TemplateStep step,
               bool single_id, Mould& mould) {
  const std::optional<sandbox::Command> command = plan(step, single_id, mould.settings);
  if (!command) co_return;
  sandbox::Vault& vault = library.vault();
  const auto fingerprint = [&] { return vault.image_of(mould.settings.ground())->fingerprint; };
  const std::string ground = co_await vault.workers().run(fingerprint);
  const std::string key =
      step_key({"template", ground, mould.tree.hash().hex(), step.files.hash().hex(),
                store::pack_command(command->argv), command->user, mould.settings.directory,
                store::pack_command(sandbox::environment_of(mould.settings, *command))});
  const auto turn = co_await library.turn(order.owner, key);
  std::optional<Library::Step> done;
  if (!step.is_forced) done = co_await library.recall(order.owner, key);
  if (done) {
    order.feed->say("cached");
  } else {
    StepRun run{.settings = mould.settings, .tree = mould.tree, .near = mould.tree, .command = *command};
    run.settings.network = surroundings.network;
    run.settings.limits = surroundings.limits;
    const Edit stage = [&](store::TreeEditor& files, store::ObjectWriter& writer) {
      files.make_directories(kStaging);
      files.graft_contents(kStaging, store::root_of(writer, step.files.hash()));
    };
    if (step.kind == Kind::copy) run.tree = co_await edit(vault, mould.tree, stage);
    const StepResult result = co_await run_step(library, order, std::move(run));
    done = {.tree = result.tree};
    co_await measure(vault, done->tree, library.settings().max_size);
    co_await library.remember(order.owner, key, *done);
  }
  const auto beneath = std::exchange(mould.layers, vault.layers().lease(done->tree.hash()));
  co_await vault.make_layers_on(done->tree.hash(), mould.tree);
  mould.tree = done->tree;
}

}  // namespace cubby::build
