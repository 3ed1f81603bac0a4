#include "sandbox/settings.hpp"

#include <algorithm>
#include <set>

#include <climits>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "image/image.hpp"
#include "sandbox/recording.hpp"

namespace cubby::sandbox {
namespace {

constexpr std::size_t kMaxName = 40;
constexpr std::size_t kMaxMounts = 64;
constexpr std::size_t kMaxServices = 64;
// Linux's own limit on one argument or variable.
constexpr std::size_t kMaxString = 128_KiB - 1;
// Half of what Linux allows with the default stack, since a command has the sandbox's variables and its own.
constexpr std::size_t kMaxStrings = 1_MiB;
constexpr const char* kOwnPrograms = ":/run/cubby/bin";

void check_text(std::string_view text, std::string_view what, std::size_t limit) {
  if (text.find('\0') != std::string_view::npos) {
    fail(Errc::invalid_argument, "{} has a zero byte in it", what);
  }
  if (text.size() > limit) {
    fail(Errc::too_large, "{} has {} bytes, and the limit is {}", what, text.size(), limit);
  }
}

void check_total(std::size_t total, std::string_view what) {
  if (total > kMaxStrings) {
    fail(Errc::too_large, "{} are over the limit of {}; use a file", what, format_size(kMaxStrings));
  }
}

std::size_t checked_size(const Environment& env) {
  std::size_t total = 0;
  for (const auto& [name, value] : env) {
    if (name.empty() || name.find('=') != std::string::npos) {
      fail(Errc::invalid_argument, "{} is not a variable's name", in_quotes(name));
    }
    const std::string entry = fmt::format("{}={}", name, value);
    check_text(entry, "the variable " + in_quotes(name), kMaxString);
    total += entry.size() + 1 + sizeof(char*);
  }
  return total;
}

std::string absolute(const std::string& path, std::string_view what) {
  check_text(path, what, PATH_MAX - 1);
  if (!path.starts_with('/')) {
    fail(Errc::invalid_argument, "{} must be absolute, and {} is not", what, in_quotes(path));
  }
  return normal_path(path);
}

std::string mount_point(const std::string& given) {
  std::string path = absolute(given, "a mount's path in the sandbox");
  for (const char* reserved : {"/proc", "/sys", "/dev", image::kSuppliedDir}) {
    if (is_within(path, reserved) || is_within(reserved, path)) {
      fail(Errc::invalid_argument, "cannot mount on {}: the sandbox needs its own {}", path, reserved);
    }
  }
  return path;
}

void check_labels(const std::map<std::string, std::string>& labels) {
  constexpr std::size_t kMaxLabels = 64;
  if (labels.size() > kMaxLabels) fail(Errc::too_large, "a sandbox can have {} labels", kMaxLabels);
  for (const auto& [name, value] : labels) {
    check_key(name);
    check_text(value, "a label", 8_KiB);
  }
}

void settle(isolation::Mount& mount) {
  absolute(mount.host, "a mount's path on the host");
  mount.host = in_context("mount", [&] { return real_path(mount.host); });
  if (is_within(mount.host, "/proc") || is_within(mount.host, "/sys")) {
    fail(Errc::invalid_argument, "cannot mount {}: it would give the sandbox control of the host",
         mount.host);
  }
  mount.guest = mount_point(mount.guest);
}

}  // namespace

std::string Settings::user() const {
  if (!default_user.empty()) return default_user;
  return image && !image->user.empty() ? image->user : "root";
}

std::vector<isolation::Mount> Settings::all_mounts(const std::string& volumes_directory) const {
  std::vector<isolation::Mount> all = mounts;
  for (const VolumeUse& volume : volumes)
    all.push_back(
        {.host = join_path(volumes_directory, volume.id), .guest = volume.guest, .is_volume = true});
  // They are not the sandbox's own, so a replay must leave them as they are.
  for (isolation::Mount& mount : all)
    mount.read_only = mount.read_only || (recording && recording->is_replay);
  return all;
}

void check_key(const std::string& key) {
  constexpr std::size_t kMaxKey = 200;
  if (key.empty() || key.size() > kMaxKey || printable(key) != key) {
    fail(Errc::invalid_argument, "{} is not a valid key: use 1 to {} bytes of printable text", in_quotes(key),
         kMaxKey);
  }
}

void check_name(const std::string& name) {
  const bool is_plain = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
  if (is_plain && !name.empty() && name.size() <= kMaxName && name.front() != '-') return;
  fail(Errc::invalid_argument,
       "{} is not a valid name: use 1 to {} lower-case letters, digits and '-', with no '-' first",
       in_quotes(name), kMaxName);
}

void check_label(const std::string& label) {
  constexpr std::size_t kMaxLabel = 100;
  if (!label.empty() && label.size() <= kMaxLabel && printable(label) == label && label.front() != '-' &&
      label.find_first_of("@:") == std::string::npos) {
    return;
  }
  fail(Errc::invalid_argument,
       "{} is not a valid label: use 1 to {} printable characters, with no '@' or ':', and no '-' first",
       in_quotes(label), kMaxLabel);
}

void check_limits(const isolation::Limits& limits) {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) fail(Errc::invalid_argument, "{}", rule);
  };
  const auto in_range = [](const auto& value, auto low, auto high) {
    return !value || (*value >= low && *value <= high);
  };
  require(in_range(limits.memory, 8_MiB, kMaxSize),
          "the memory limit must be at least 8M (a bare number is bytes)");
  require(in_range(limits.disk, 1_MiB, kMaxSize),
          "the disk limit must be at least 1M (a bare number is bytes)");
  require(in_range(limits.pids, 4U, 4'194'304U), "the pids limit must be from 4 to 4194304");
  require(in_range(limits.cpus, 0.01, 1024.0), "the cpus limit must be from 0.01 to 1024");
}

void check_command(const Command& command) {
  if (command.argv.empty() || command.argv[0].empty()) fail(Errc::invalid_argument, "the command is empty");
  std::size_t total = checked_size(command.env);
  for (const std::string& argument : command.argv) {
    check_text(argument, "an argument", kMaxString);
    total += argument.size() + 1 + sizeof(char*);
  }
  check_total(total, "the command's arguments and variables");
  if (!command.directory.empty()) sandbox_path(command.directory);
  check_text(command.user, "the user's name", 256);
  if (!command.key.empty()) check_key(command.key);
  if (command.timeout && command.timeout->count() <= 0) {
    fail(Errc::invalid_argument, "the timeout must be 1ms or more");
  }
}

void check_changeable(const Settings& settings) {
  settings.network.check();
  check_labels(settings.labels);
  std::size_t total =
      checked_size(settings.env) + (settings.image ? checked_size(settings.image->config.env) : 0);
  for (const auto& [name, preset] : settings.network.presets) total += checked_size(preset.env);
  check_total(total, "the sandbox's variables");
  for (const std::string& secret : settings.network.secrets) {
    if (settings.env.contains(secret)) {
      fail(Errc::conflict, "{} is both a secret and a variable, whose value the sandbox would see", secret);
    }
  }
  if (settings.services.size() > kMaxServices)
    fail(Errc::too_large, "a sandbox can have {} services", kMaxServices);
  std::set<std::string> names;
  std::set<std::uint16_t> ports;
  for (const Service& service : settings.services) {
    check_name(service.name);
    check_command(service.command);
    if (service.every.count() != 0 && service.every < std::chrono::seconds(1))
      fail(Errc::invalid_argument, "a service's period must be 1s or more");
    if (service.every.count() != 0 && (service.port != 0 || service.keeps_awake))
      fail(Errc::invalid_argument,
           "a service that has a period runs to its end, so it takes no port, and need not keep the sandbox "
           "awake");
    if (!names.insert(service.name).second) {
      fail(Errc::already_exists, "there is already a service called {}; remove it first", service.name);
    }
    if (service.port != 0 && !ports.insert(service.port).second) {
      fail(Errc::conflict, "another service has the port {}", service.port);
    }
  }
}

Settings checked(Settings settings) {
  check_limits(settings.limits);
  check_changeable(settings);
  if (settings.recording) check_recording(settings);
  if (settings.idle && settings.idle->count() != 0 && settings.throwaway)
    fail(Errc::invalid_argument, "a throwaway sandbox never sleeps; use `cubby create`");
  if (settings.ttl && settings.ttl->count() <= 0) fail(Errc::invalid_argument, "the ttl must be 1ms or more");
  if (std::max(settings.mounts.size() + settings.volumes.size(), settings.path.size()) > kMaxMounts) {
    fail(Errc::too_large, "a sandbox can have at most {} mounts, and as many additions to PATH", kMaxMounts);
  }
  for (std::string& directory : settings.path) {
    directory = absolute(directory, "an addition to PATH");
    if (directory.find(':') != std::string::npos) {
      fail(Errc::invalid_argument, "{} cannot be on PATH: it has a colon", directory);
    }
  }
  std::set<std::string> targets;
  if (!settings.space.empty()) in_context("the space", [&] { check_name(settings.space); });
  if (!settings.kernel.empty()) settings.kernel = absolute(settings.kernel, "the kernel");
  for (isolation::Mount& mount : settings.mounts) settle(mount);
  for (VolumeUse& volume : settings.volumes) volume.guest = mount_point(volume.guest);
  for (const isolation::Mount& mount : settings.all_mounts()) {
    if (!targets.insert(mount.guest).second) {
      fail(Errc::invalid_argument, "there are two mounts on {}", mount.guest);
    }
  }
  return settings;
}

std::string sandbox_path(const std::string& path) {
  if (path.empty()) fail(Errc::invalid_argument, "the path is empty");
  check_text(path, "the path", PATH_MAX - 1);
  return path.starts_with('/') ? path : join_path(kWorkspace, path);
}

Command with_defaults(const Settings& settings, Command command) {
  if (command.directory.empty()) command.directory = settings.directory;
  if (command.user.empty()) command.user = settings.user();
  return command;
}

std::vector<std::string> environment_of(const Settings& settings, const Command& command,
                                        const Environment& of_network) {
  Environment env = command.env;
  env.insert(settings.env.begin(), settings.env.end());
  env.insert(of_network.begin(), of_network.end());
  const bool has_own_path = env.contains("PATH");
  if (settings.image) env.insert(settings.image->config.env.begin(), settings.image->config.env.end());
  env.emplace("LANG", "C.UTF-8");
  if (command.terminal) env.emplace("TERM", "xterm-256color");
  std::string& path = env.emplace("PATH", kDefaultPath).first->second;
  if (!has_own_path) path += kOwnPrograms;
  if (!settings.path.empty() && !command.env.contains("PATH")) path.insert(0, join(settings.path, ":") + ":");

  std::vector<std::string> entries;
  entries.reserve(env.size());
  for (const auto& [name, value] : env) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

}  // namespace cubby::sandbox
