// RUN. Its mounts are no mounts: their files are put into the tree for the command, and taken out afterwards.
#include <ranges>
#include <set>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "build/dockerfile/work.hpp"
#include "build/step.hpp"
#include "build/trees.hpp"
#include "store/contents.hpp"

namespace cubby::build {
namespace {

using store::Entry;
using store::TreeEditor;

constexpr const char* kScript = "/.cubby-script";
constexpr const char* kCached = "/cache";

struct Mount {
  std::string target;
  Entry contents;
  std::string cache;  // its key, if its contents are kept for the next time
  store::Pin holder;

  std::optional<Entry> covered;
  std::vector<std::string> made;  // the directories above it that were missing, from the deepest
};

struct Running {
  sandbox::Command command;
  bool has_network = true;
  std::string script;
  std::vector<Mount> mounts;
};

std::uint32_t number_in(std::map<std::string, std::string>& options, const char* name, int base,
                        std::uint32_t usual) {
  const auto number = options[name].empty() ? usual : parse_number<std::uint32_t>(options[name], base);
  if (!number) fail(Errc::invalid_argument, "--mount: its {} is not a number", name);
  return *number;
}

// Adds what the command's result depends on to `facts`. Blocks.
Mount plan_mount(const Workplace& place, const std::string& text, std::vector<std::string>& facts) {
  std::map<std::string, std::string> options = parse_mount(text);
  const std::string from = options["from"];
  for (auto& [name, value] : options)
    facts.push_back(fmt::format("{}={}", name, value = place.stage.expand(value)));
  Mount mount{.target = place.stage.absolute(options["target"]),
              .contents = {
                  .mode = S_IFDIR |
                          (number_in(options, "mode", 8, options["type"] == "tmpfs" ? 01777 : 0755) & 07777U),
                  .uid = number_in(options, "uid", 10, 0),
                  .gid = number_in(options, "gid", 10, 0)}};
  for (const char* reserved : {"/dev", "/proc", "/run", "/sys"}) {
    if (is_within(mount.target, reserved) || mount.target == "/")
      fail(Errc::unsupported, "--mount: nothing can be mounted on {}", in_quotes(mount.target));
  }
  if (options["type"] == "cache") {
    mount.cache = step_key(
        {"cache", options["id"].empty() ? mount.target : options["id"], options["uid"], options["gid"]});
  }
  if (options["type"] != "bind" && from.empty()) return mount;
  const store::ObjectSource& objects = place.library.vault().objects();
  TreeEditor files(objects, place.origins.at(from).root(objects));
  const TreeEditor::Node* source = files.find(options["source"]);
  if (source == nullptr)
    fail(Errc::not_found, "--mount: there is no source {}", in_quotes(options["source"]));
  mount.contents = source->entry;
  facts.push_back(Origin::digest_of(objects, mount.contents));
  return mount;
}

void put_in(Mount& mount, TreeEditor& files) {
  mount.target = files.resolve(mount.target, /*follow=*/true);
  if (const TreeEditor::Node* covered = files.find(mount.target)) mount.covered = covered->entry;
  for (std::string path = dir_name(mount.target); files.find(path) == nullptr; path = dir_name(path))
    mount.made.push_back(path);
  files.replace(mount.target, mount.contents);
}

void take_out(const Mount& mount, TreeEditor& files) {
  files.replace(mount.target, mount.covered);
  for (const std::string& path : mount.made) {
    TreeEditor::Node* made = files.find(path, /*follow=*/false);
    if (made != nullptr && made->entry.is_directory() && files.children(*made).empty())
      files.replace(path, std::nullopt);
  }
}

// The turns are taken in the order of their keys, so two builds never wait for each other.
Task<std::vector<std::shared_ptr<void>>> load_caches(Workplace& place, std::vector<Mount>& mounts) {
  std::set<std::string> keys;
  for (const Mount& mount : mounts) keys.insert(mount.cache);
  keys.erase("");
  std::vector<std::shared_ptr<void>> turns;
  turns.reserve(keys.size());
  for (const std::string& key : keys) turns.push_back(co_await place.library.turn(place.order.owner, key));
  for (Mount& mount : mounts) {
    if (mount.cache.empty()) continue;
    const std::optional<Library::Step> kept = co_await place.library.recall(place.order.owner, mount.cache);
    if (!kept) continue;
    const Origin origin{.tree = mount.holder = kept->tree, .top = kCached};
    mount.contents = co_await place.library.vault().workers().run(
        [&] { return origin.root(place.library.vault().objects()); });
  }
  co_return turns;
}

Task<> save_cache(Workplace& place, const Mount& mount, store::Pin tree) {
  const Edit cut_out = [&](TreeEditor& files, store::ObjectWriter& writer) {
    const Entry contents = Origin{.tree = tree, .top = mount.target}.root(writer);
    if (contents.is_directory()) files.replace(kCached, contents);
  };
  Library::Step step;
  step.tree = co_await edit(place.library.vault(), store::Pin(), cut_out);
  co_await place.library.remember(place.order.owner, mount.cache, step);
}

void keep_directories_in_run(const std::map<std::string, Entry>& directories, TreeEditor& files) {
  for (const auto& [path, entry] : directories) {
    const TreeEditor::Node* parent = files.find(dir_name(path), /*follow=*/false);
    if (parent == nullptr || parent->entry.is_directory())
      files.put(files.make_directories(dir_name(path)), entry);
  }
}

Task<store::Pin> run(Workplace& place, Running running) {
  sandbox::Vault& vault = place.library.vault();
  const auto turns = co_await load_caches(place, running.mounts);
  StepRun step{.settings = place.settings, .near = place.near, .command = running.command};
  if (!running.has_network) step.settings.network = {};
  const Edit prepare = [&](TreeEditor& files, store::ObjectWriter& writer) {
    step.command.user = user_to_run_as(files, step.command.user);
    if (files.find(step.command.directory) == nullptr) files.make_directories(step.command.directory);
    if (!running.script.empty()) {
      running.mounts.push_back({.target = kScript, .contents = {.mode = S_IFREG | 0755U}});
      store::store_contents(writer, running.script, running.mounts.back().contents);
    }
    for (Mount& mount : running.mounts) put_in(mount, files);
  };
  step.tree = co_await edit(vault, place.tree, prepare);
  if (!running.mounts.empty()) co_await measure(vault, step.tree, place.library.settings().max_size);
  const StepResult result = co_await run_step(place.library, place.order, step);
  place.near = step.tree;

  for (const Mount& mount : running.mounts) {
    if (!mount.cache.empty()) co_await save_cache(place, mount, result.tree);
  }
  const Edit finish = [&](TreeEditor& files, store::ObjectWriter& /*writer*/) {
    for (const Mount& mount : running.mounts | std::views::reverse) take_out(mount, files);
    settle(files);
    keep_directories_in_run(result.directories_in_run, files);
  };
  co_return co_await edit(vault, result.tree, finish);
}

void set_command(const Stage& stage, const Instruction& instruction, Running& running) {
  std::string line = instruction.rest;
  if (const auto& documents = instruction.documents;
      documents.size() == 1 && join(raw_words(line, '\\'), "") == documents[0].marker) {
    line = documents[0].text;
    if (line.starts_with("#!")) running.script = std::exchange(line, kScript);
  } else if (!documents.empty()) {
    line += '\n';
    for (const HereDocument& document : documents) line += document.raw;
  }
  running.command = {.argv = instruction.list.value_or(stage.in_shell(line)),
                     .env = stage.variables(),
                     .directory = stage.absolute("."),
                     .user = stage.user()};
  sandbox::check_command(running.command);
}

}  // namespace

std::map<std::string, std::string> parse_mount(std::string_view text) {
  static const std::map<std::string, std::string> known{
      {"type", "type"},     {"target", "target"},  {"dst", "target"}, {"destination", "target"},
      {"source", "source"}, {"src", "source"},     {"from", "from"},  {"id", "id"},
      {"mode", "mode"},     {"uid", "uid"},        {"gid", "gid"},    {"sharing", "other"},
      {"ro", "other"},      {"readonly", "other"}, {"rw", "other"},   {"readwrite", "other"},
      {"size", "other"}};
  std::map<std::string, std::string> options{{"type", "bind"}};
  for (const std::string_view field : split(text, ',')) {
    const std::string name = to_lower(cut(field, '=').first);
    if (!known.contains(name))
      fail(Errc::unsupported, "--mount: the option {} is not supported", in_quotes(name));
    const std::string& value = options[known.at(name)] = cut(field, '=').second;
    if (name == "type" && value != "cache" && value != "bind" && value != "tmpfs")
      fail(Errc::unsupported, "--mount: the type {} is not supported; there are cache, bind and tmpfs",
           in_quotes(value));
  }
  if (options["target"].empty()) fail(Errc::invalid_argument, "--mount needs a target");
  return options;
}

Task<Work> plan_run(Workplace& place, const Instruction& instruction) {
  Running running;
  set_command(place.stage, instruction, running);
  const std::string network = instruction.flag("network").value_or("default");
  if (network != "default" && network != "none") fail(Errc::unsupported, "--network takes default or none");
  running.has_network = network == "default";

  const sandbox::Command& command = running.command;
  Work work{.facts = {"RUN", store::pack_command(command.argv), command.directory, command.user,
                      running.script, network}};
  for (const auto& [name, value] : command.env) work.facts.push_back(fmt::format("${}={}", name, value));
  const auto plan_mounts = [&] {
    for (const auto& [flag, value] : instruction.flags) {
      if (flag == "mount") running.mounts.push_back(plan_mount(place, value, work.facts));
    }
  };
  co_await place.library.vault().workers().run(plan_mounts);
  // One may lie within another.
  std::ranges::sort(running.mounts, {}, &Mount::target);
  work.make = [&place, running] { return run(place, running); };
  co_return work;
}

}  // namespace cubby::build
