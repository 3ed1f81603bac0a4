#include "engine/transfer.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "engine/past.hpp"
#include "engine/tier_floor.hpp"
#include "sandbox/saved_memory.hpp"
#include "snapshot/export_file.hpp"
#include "snapshot/manifest.hpp"
#include "snapshot/oci_export.hpp"

namespace cubby::engine {
namespace {

using snapshot::ExportedJob;
using snapshot::Manifest;
using store::Checkpoint;
using store::JobRecord;

constexpr std::size_t kMaxJournal = 16_MiB;
constexpr std::size_t kMaxJobs = 100'000;

ExportedJob exported(JobRecord job) {
  if (job.status == store::JobStatus::running)
    sandbox::mark_lost(job, "it was running when the sandbox was exported");
  return {.id = job.id,
          .command = store::pack_command(job.command),
          .user = job.user,
          .directory = job.directory,
          .terminal = job.terminal,
          .started_ms = to_epoch_ms(job.started),
          .status = job.status,
          .exit_code = static_cast<std::uint8_t>(job.exit_code),
          .reason = job.reason,
          .duration_us = job.duration_us,
          .cpu_us = job.cpu_us,
          .peak_memory = job.peak_memory,
          .output_bytes = job.output_bytes,
          .key = job.key,
          .before = job.before};
}

JobRecord imported(const ExportedJob& job, std::uint64_t number) {
  return {.id = job.id,
          .number = number,
          .command = store::unpack_command(job.command),
          .user = job.user,
          .directory = job.directory,
          .terminal = job.terminal,
          .started = WallTime(Millis(job.started_ms)),
          .key = job.key,
          .before = job.before,
          .status = job.status,
          .exit_code = job.exit_code,
          .reason = job.reason,
          .duration_us = job.duration_us,
          .cpu_us = job.cpu_us,
          .peak_memory = job.peak_memory,
          .output_bytes = job.output_bytes};
}

NewSandbox sandbox_of(Manifest manifest) {
  NewSandbox wanted{.name = manifest.name, .history = std::move(manifest.history), .head = manifest.head};
  try {
    wanted.settings = sandbox::from_stored(manifest.settings);
    for (const Checkpoint& checkpoint : wanted.history) {
      if (!checkpoint.label.empty()) sandbox::check_label(checkpoint.label);
      replay::Position::parse(checkpoint.position);
    }
  } catch (const std::exception& error) {
    fail(Errc::invalid_argument, "the export is damaged: in its manifest, {}", error.what());
  }
  for (const ExportedJob& job : manifest.journal)
    wanted.journal.push_back(imported(job, wanted.journal.size() + 1));
  return wanted;
}

// Checkpoints keep their ids unless this home has them already, as it does if the export was made here.
void rename_clashes(store::Catalog& catalog, NewSandbox& wanted) {
  std::map<std::string, std::string> renamed;
  for (const Checkpoint& checkpoint : wanted.history) {
    if (catalog.checkpoints().find(checkpoint.id)) renamed[checkpoint.id] = random_id();
  }
  rename_checkpoints(renamed, wanted.history, wanted.journal, wanted.head);
}

// Empty if they have no memory.
std::string seal_of(Engine& engine, const std::vector<Checkpoint>& history) {
  std::string all;
  for (const Checkpoint& checkpoint : history) all += checkpoint.memory.hex();
  return all.empty() ? "" : engine.keyring().sealer().name_for("exported memory " + all);
}

// A runtime takes an image for its own work. For gVisor that is the sandbox's kernel, and for CRIU, the
// host's root. Returns a warning, if any.
Task<std::string> settle_memory(Engine& engine, NewSandbox& wanted, bool is_trusted) {
  const bool is_safe = wanted.settings.tier() != isolation::Kind::container &&
                       engine.keys().rights_of(wanted.owner).is_admin();
  bool has_dropped = false;
  for (Checkpoint& checkpoint : wanted.history) {
    if (!checkpoint.memory) continue;
    const auto read = [&] {
      return wire::decode<sandbox::MemoryNote>(
          engine.vault().memories().read(checkpoint.memory, sandbox::MemoryNote::kFile));
    };
    const sandbox::MemoryNote note = co_await engine.vault().workers().run(read);
    if (note.has_image && !is_trusted && !(is_safe && note.isolation == to_string(wanted.settings.tier()))) {
      checkpoint.memory = {};
      has_dropped = true;
    }
    if (checkpoint.id == wanted.head) wanted.memory = engine.vault().objects().pin(checkpoint.memory);
  }
  co_return has_dropped
      ? "its memory was saved by another home and was not imported, since restoring it would give its "
        "author control of this machine; an admin who trusts the file can add --trust-memory"
      : "";
}

// The sandbox's variables stay out, since they may be secrets, but what it has installed must be found.
std::string config_for_export(const sandbox::ImageUse& image, const sandbox::Settings& settings) {
  nlohmann::json config = nlohmann::json::parse(image.config.json);
  if (settings.path.empty()) return config.dump();
  sandbox::Environment env = image.config.env;
  env.emplace("PATH", sandbox::kDefaultPath).first->second.insert(0, join(settings.path, ":") + ":");
  config["Env"] = nlohmann::json::array();
  for (const auto& [name, value] : env) config["Env"].push_back(fmt::format("{}={}", name, value));
  return config.dump();
}

}  // namespace

void rename_checkpoints(const std::map<std::string, std::string>& renamed, std::vector<Checkpoint>& history,
                        std::vector<JobRecord>& journal, std::string& head) {
  const auto follow = [&](std::string& id) {
    if (const auto found = renamed.find(id); found != renamed.end()) id = found->second;
  };
  for (Checkpoint& checkpoint : history) {
    for (std::string* id : {&checkpoint.id, &checkpoint.parent, &checkpoint.previous}) follow(*id);
    if (checkpoint.kind != Checkpoint::Kind::restore) continue;
    std::vector<std::string> command = store::unpack_command(checkpoint.command);
    if (command.size() > 1) follow(command[1]);
    checkpoint.command = store::pack_command(command);
  }
  for (JobRecord& job : journal) follow(job.before);
  follow(head);
}

Task<> export_image(Engine& engine, SandboxPtr sandbox, std::optional<std::string> reference,
                    std::shared_ptr<build::Feed> feed, Download download) {
  const sandbox::Settings& settings = sandbox->settings();
  if (!settings.image) {
    fail(Errc::unsupported,
         "sandbox {} is on the host image, which is this machine's own and is never exported; make it with "
         "--image",
         sandbox->record().name);
  }
  const std::string config = config_for_export(*settings.image, settings);
  const sandbox::Timeline timeline = sandbox->timeline();
  Task<sandbox::Moment> finding = reference ? timeline.find(*reference) : sandbox->save();
  const sandbox::Moment moment = co_await std::move(finding);
  sandbox::Vault& vault = engine.vault();
  const snapshot::Progress progress = [&, limit = engine.library().settings().max_size](std::uint64_t bytes) {
    feed->keep_going();
    if (bytes > limit) {
      fail(Errc::too_large,
           "its files take more than {}, holes included; images.max_size in config.yaml sets that limit",
           format_size(limit));
    }
  };
  const std::function<void(const Sink&)> write = [&, name = sandbox->record().name](const Sink& sink) {
    vault.with_backdrop(image::Ground::bare, vault.objects(), [&](const snapshot::Backdrop& backdrop) {
      snapshot::write_oci_image(backdrop, moment.tree.hash(), name, config,
                                vault.objects().scratch_file().get(), progress, sink);
    });
  };
  co_await drain_writer(write, std::move(download));
}

Task<> export_sandbox(Engine& engine, SandboxPtr sandbox, bool with_memory, Download download) {
  sandbox::Vault& vault = engine.vault();
  const auto memory = with_memory ? sandbox::WithMemory::yes : sandbox::WithMemory::no;
  const sandbox::Moment head = co_await sandbox->save(memory);
  sandbox::Settings settings = sandbox->settings();
  settings.project.reset();
  settings.machine_id.clear();
  for (auto& [name, preset] : settings.network.presets) preset.logins.clear();
  settings.network.header_rules.clear();
  settings.network.peers = {};
  Manifest manifest{.name = base_name(sandbox->record().name),
                    .settings = sandbox::to_stored(settings),
                    .head = head.checkpoint.id};
  std::vector<store::Pin> pins;
  const auto list = [&](store::Checkpoints& checkpoints) {
    manifest.history = checkpoints.history(sandbox->record().id);
    for (Checkpoint& checkpoint : manifest.history) {
      if (!with_memory) checkpoint.memory = {};
      if (checkpoint.id == manifest.head && head.memory.hash()) checkpoint.memory = head.memory.hash();
    }
    for (const store::Hash& tree : manifest.trees()) pins.push_back(vault.objects().pin(tree));
  };
  co_await vault.query(list);
  manifest.seal = seal_of(engine, manifest.history);
  std::vector<JobRecord> jobs = co_await sandbox->journal().recent(kMaxJobs);
  for (std::size_t size = 0; !jobs.empty() && size < kMaxJournal; jobs.pop_back()) {
    size += wire::encode(manifest.journal.emplace_back(exported(jobs.back()))).size();
  }
  std::ranges::reverse(manifest.journal);
  if (manifest.history.size() > wire::kMaxElements) {
    fail(Errc::too_large, "an export can have {} checkpoints, and this sandbox has more", wire::kMaxElements);
  }

  const std::function<void(const Sink&)> write = [&](const Sink& sink) {
    snapshot::write_export(vault.objects(), wire::encode(manifest), manifest.trees(), sink);
  };
  co_await drain_writer(write, std::move(download));
}

Task<Imported> import_sandbox(Engine& engine, Import request, Upload upload) {
  const std::string& owner = request.owner;
  const std::optional<std::string>& name = request.name;
  if (request.trusts_memory && !engine.keys().rights_of(owner).is_admin())
    fail(Errc::permission_denied, "--trust-memory needs an admin key");
  engine.choose_tier(owner, request.isolation);
  std::string seal;
  if (name) engine.check_free(owner, *name);
  isolation::Limits least{.memory = 8_MiB};
  engine.check_quota(owner, least);
  sandbox::Vault& vault = engine.vault();
  Rollback collect{[&] { vault.on_garbage(); }};
  NewSandbox wanted;
  std::vector<store::Pin> pins;
  const std::function<void(const Source&)> read = [&](const Source& source) {
    store::ObjectWriter writer(vault.objects());
    std::vector<store::Hash> trees;
    snapshot::read_export(source, writer, engine.default_limits().disk.value_or(kMaxSize),
                          [&](const std::string& bytes) {
                            Manifest manifest = snapshot::read_manifest(bytes);
                            trees = manifest.trees();
                            seal = manifest.seal;
                            wanted = sandbox_of(std::move(manifest));
                            return trees;
                          });
    writer.commit();
    for (const store::Hash& tree : trees) pins.push_back(vault.objects().pin(tree));
  };
  co_await feed_reader(std::move(upload), read);

  Imported result;
  for (const isolation::Mount& mount : std::exchange(wanted.settings.mounts, {})) {
    result.warnings.push_back(fmt::format("the mount of {} on {} was not imported", mount.host, mount.guest));
  }
  for (const sandbox::VolumeUse& volume : std::exchange(wanted.settings.volumes, {})) {
    result.warnings.push_back(fmt::format("the volume {} on {} was not imported", volume.name, volume.guest));
  }
  if (const std::string kernel = std::exchange(wanted.settings.kernel, {}); !kernel.empty())
    result.warnings.push_back(fmt::format("its kernel {} was not imported", kernel));
  if (!std::exchange(wanted.settings.network, {}).empty()) {
    result.warnings.emplace_back(
        "its network rules and secrets were not imported; `cubby net allow` grants them");
  }
  // It was the default of the machine that it came from.
  if (auto& disk = wanted.settings.limits.disk; !engine.keys().rights_of(owner).is_admin()) {
    disk = std::min(disk, engine.default_limits().disk);
  }
  // It is never moved to a weaker tier than it had, or than a new sandbox would get.
  wanted.settings.isolation = request.isolation.value_or(
      at_least(engine.context().tiers, wanted.settings.tier(), engine.choose_tier(owner)));
  wanted.settings.pool.clear();
  wanted.owner = owner;
  const bool is_own = seal == seal_of(engine, wanted.history);
  const std::string dropped = co_await settle_memory(engine, wanted, is_own || request.trusts_memory);
  if (!dropped.empty()) result.warnings.push_back(dropped);
  if (name) wanted.name = name;
  wanted.settings.ttl.reset();
  wanted.settings.project.reset();
  wanted.settings.lease.reset();
  wanted.settings.labels.clear();
  wanted.settings.throwaway = wanted.settings.is_paused = false;
  const std::string space = wanted.settings.space;
  wanted.has_own_space = !space.empty();
  co_await engine.with_catalog([&](store::Catalog& catalog) { rename_clashes(catalog, wanted); });
  result.sandbox = co_await engine.create(std::move(wanted));
  collect.dismiss();
  if (std::string notice = result.sandbox->take_notice(); !notice.empty())
    result.warnings.push_back(std::move(notice));
  if (const std::string& given = result.sandbox->settings().space; given != space)
    result.warnings.push_back(fmt::format("the space {} is taken, so its documents are in {}", space, given));
  std::string warning = co_await image_warning(vault, result.sandbox->recorder().head());
  if (!warning.empty()) result.warnings.push_back(std::move(warning));
  co_return result;
}

}  // namespace cubby::engine
