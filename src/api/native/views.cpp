#include "api/native/views.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "api/json_output.hpp"
#include "api/native/network_views.hpp"
#include "base/version.hpp"

namespace cubby::api {
namespace {

double millis(std::uint64_t micros) {
  return static_cast<double>(micros) / 1000;
}

Json limits_view(const isolation::Limits& limits) {
  return {{"memory", or_null(limits.memory)},
          {"cpus", or_null(limits.cpus)},
          {"pids", or_null(limits.pids)},
          {"disk", or_null(limits.disk)}};
}

void put_standing(Json& view, const std::optional<engine::Standing>& standing) {
  view["remote"] = nullptr;
  if (!standing) return;
  const WallTime now = wall_now();
  view["remote"] = {
      {"node", text_or_null(standing->node)},
      {"epoch", standing->epoch},
      {"here", !standing->is_away},
      {"lag_ms", standing->behind_since ? std::max(now - *standing->behind_since, Millis(1)).count() : 0},
      {"problem", text_or_null(standing->problem)}};
  if (!standing->is_away) return;
  view.update({{"state", standing->state},
               {"checkpoint", standing->checkpoint},
               {"running_jobs", standing->running_jobs},
               {"expires", standing->expiry ? Json(format_time(*standing->expiry)) : Json()}});
}

const char* disk_enforcement(const isolation::Capabilities& capabilities) {
  return capabilities.disk_quota ? "quota" : "watchdog";
}

}  // namespace

void CapturedOutput::append(std::string_view data) {
  total_ += data.size();
  const std::string_view for_head = data.substr(0, kPartSize - head_.size());
  head_.append(for_head);
  tail_.append(data.substr(for_head.size()));
  if (tail_.size() >= 2 * kPartSize) tail_.erase(0, tail_.size() - kPartSize);
}

std::uint64_t CapturedOutput::omitted() const {
  return total_ - std::min<std::uint64_t>(total_, 2 * kPartSize);
}

std::string CapturedOutput::text() const {
  if (omitted() == 0) return head_ + tail_;
  return fmt::format("{}\n[cubby: {} bytes left out]\n{}", head_, omitted(),
                     std::string_view(tail_).substr(tail_.size() - kPartSize));
}

std::string error_view(Errc code, std::string_view message) {
  return line({{"error", {{"code", to_string(code)}, {"message", message}}}});
}

std::string daemon_view(const engine::Engine& engine, const std::string& owner, const std::string& home,
                        const std::string& listen) {
  const isolation::Capabilities& capabilities =
      engine.context().tiers[engine.choose_tier(owner)].capabilities();
  const auto sandboxes = engine.list(owner);
  Json tiers;
  for (const isolation::Kind kind : isolation::kKinds) {
    const isolation::Tier& tier = engine.context().tiers[kind];
    tiers[std::string(to_string(kind))] = {{"problem", text_or_null(tier.obstacle())},
                                           {"memory_problem", text_or_null(tier.obstacle_to_saving())},
                                           {"emulated", tier.capabilities().is_emulated}};
  }
  return line({{"running", true},
               {"pid", ::getpid()},
               {"version", version()},
               {"home", home},
               {"listen", text_or_null(listen)},
               {"sandboxes", sandboxes.size()},
               {"running_sandboxes",
                std::ranges::count_if(sandboxes, [](const auto& sandbox) { return sandbox->is_running(); })},
               {"rootless", capabilities.rootless},
               {"single_id", text_or_null(capabilities.single_id)},
               {"cgroups", capabilities.cgroups},
               {"default_isolation", to_string(engine.choose_tier(owner))},
               {"min_isolation", to_string(engine.least_tier(owner))},
               {"tiers", tiers},
               {"disk_enforcement", disk_enforcement(capabilities)},
               {"watches_files", engine.watches_files()},
               {"default_limits", limits_view(engine.default_limits())},
               {"unenforceable", capabilities.unenforceable}});
}

std::string sandbox_view(const engine::Engine& engine, const engine::Sandbox& sandbox) {
  const isolation::Capabilities& capabilities = sandbox.capabilities();
  const sandbox::Settings& settings = sandbox.settings();
  Json mounts = Json::array();
  for (const isolation::Mount& mount : settings.mounts) {
    mounts.push_back({{"host", mount.host}, {"guest", mount.guest}, {"read_only", mount.read_only}});
  }
  Json volumes = Json::array();
  for (const sandbox::VolumeUse& volume : settings.volumes)
    volumes.push_back({{"name", volume.name}, {"guest", volume.guest}});
  Json unenforced = Json::object();
  for (const auto& [name, problem] : capabilities.unenforceable) {
    if (sandbox.limits().has(name)) unenforced[name] = problem;
  }
  Json project;
  if (settings.project) {
    put_bytes(project, "directory", settings.project->directory);
    project.update({{"include", settings.project->include}, {"exclude", settings.project->exclude}});
  }
  const auto expiry = engine.expiry(sandbox);
  Json view{{"name", sandbox.record().name},
            {"id", sandbox.record().id},
            {"state", sandbox.state()},
            {"image", settings.image ? settings.image->name : "host"},
            {"isolation", to_string(settings.tier())},
            {"emulated", capabilities.is_emulated},
            {"kernel", text_or_null(settings.kernel)},
            {"idle_ms", sandbox.idle_time().count()},
            {"sleep_problem", text_or_null(sandbox.sleep_problem())},
            {"created", format_time(sandbox.record().created)},
            {"expires", expiry ? Json(format_time(*expiry)) : Json()},
            {"throwaway", settings.throwaway},
            {"running_jobs", sandbox.journal().running()},
            {"history", sandbox.recorder().is_automatic()},
            {"recorded", settings.recording != nullptr},
            {"seed", settings.recording ? or_null(settings.recording->seed) : Json()},
            {"checkpoint", sandbox.recorder().head().id},
            {"deferred", text_or_null(sandbox.recorder().deferral())},
            {"project", project},
            {"user", settings.user()},
            {"directory", settings.directory},
            {"env", settings.env},
            {"path", settings.path},
            {"mounts", mounts},
            {"volumes", volumes},
            {"space", text_or_null(settings.space)},
            {"labels", settings.labels},
            {"limits", limits_view(sandbox.limits())},
            {"unenforced", unenforced},
            {"disk_enforcement", disk_enforcement(capabilities)},
            {"rootless", capabilities.rootless},
            {"single_id", !capabilities.single_id.empty()}};
  put_network(view, engine, sandbox);
  put_standing(view, engine.roaming().standing(sandbox));
  return line(view);
}

std::string job_view(const engine::Sandbox& sandbox, const store::JobRecord& job, const Capture* output) {
  const bool ended = job.status != store::JobStatus::running;
  const auto once_ended = [&](const auto& value) { return ended ? Json(value) : Json(); };
  Json view{{"job", job.id},
            {"sandbox", sandbox.record().name},
            {"command", job.command},
            {"user", job.user},
            {"directory", job.directory},
            {"terminal", job.terminal},
            {"service", text_or_null(job.service)},
            {"key", text_or_null(job.key)},
            {"checkpoint_before", text_or_null(job.before)},
            {"started", format_time(job.started)},
            {"status", to_string(job.status)},
            {"exit_code", once_ended(job.exit_code)},
            {"reason", text_or_null(job.reason)},
            {"duration_ms", once_ended(millis(job.duration_us))},
            {"cpu_ms", once_ended(millis(job.cpu_us))},
            {"peak_memory", once_ended(job.peak_memory)},
            {"output_bytes", once_ended(job.output_bytes)}};
  put_denials(view, job.denials);
  if (output != nullptr) {
    put_bytes(view, "stdout", output->out.text());
    put_bytes(view, "stderr", output->err.text());
    view["omitted_bytes"] = output->out.omitted() + output->err.omitted() + output->not_kept;
    put_changes(view, output->changes);
  }
  return line(view);
}

std::string gap_view(std::uint64_t bytes) {
  return line({{"omitted_bytes", bytes}});
}

std::string file_view(const wire::FileInfo& file) {
  const char* type = "other";
  if (S_ISREG(file.mode)) type = "file";
  if (S_ISDIR(file.mode)) type = "directory";
  if (S_ISLNK(file.mode)) type = "symlink";
  constexpr std::uint64_t kYear10000 = 253'402'300'800'000;
  Json view;
  put_bytes(view, "name", file.name);
  view.update({{"type", type},
               {"size", file.size},
               {"mode", fmt::format("{:04o}", file.mode & 07777U)},
               {"uid", file.uid},
               {"gid", file.gid},
               {"modified", format_time(WallTime(Millis(std::min(file.modified_ms, kYear10000 - 1))))},
               {"leads_to_directory", file.leads_to_directory}});
  if (S_ISLNK(file.mode)) put_bytes(view, "target", file.link_target);
  return line(view);
}

std::string file_event_view(const wire::FileEvent& event) {
  constexpr std::array kNames{"ready", "created", "written", "removed", "attributes", "overflow"};
  Json view{
      {"event", kNames.at(std::min<std::size_t>(static_cast<std::size_t>(event.change), kNames.size() - 1))}};
  put_bytes(view, "path", event.path);
  return line(view);
}

std::string array_view(const std::vector<std::string>& views) {
  std::string array = "[";
  for (const std::string& view : views) array.append(array.size() > 1 ? "," : "").append(trim(view));
  return array + "]\n";
}

}  // namespace cubby::api
