#include "api/native/replay_views.hpp"

#include <fmt/format.h>

#include "base/fs.hpp"

namespace cubby::api {
namespace {

using engine::Discrepancies;
using engine::Discrepancy;

void put_discrepancies(Json& view, const Discrepancies& all) {
  view["differences"] = Json::array();
  for (const Discrepancy& one : all.listed) {
    view["differences"].push_back({{"aspect", one.aspect},
                                   {"path", text_or_null(one.path)},
                                   {"line", one.line == 0 ? Json() : Json(one.line)},
                                   {"expected", one.expected},
                                   {"found", one.found}});
  }
  view["more_files"] = all.more_files;
}

std::string describe(const Discrepancies& all, const std::string& first, const std::string& second) {
  const std::size_t width = std::max(first.size(), second.size()) + 1;
  std::string text;
  for (const Discrepancy& one : all.listed) {
    if (one.aspect == "request") {
      text += fmt::format("  request {}\n    {}\n", one.found, one.expected);
      continue;
    }
    text += fmt::format("  {}{}\n", one.path.empty() ? one.aspect : printable(one.path),
                        one.line == 0 ? "" : fmt::format(", line {}", one.line));
    text += fmt::format("    {:<{}} {}\n    {:<{}} {}\n", first + ":", width, one.expected, second + ":",
                        width, one.found);
  }
  return all.more_files == 0 ? text
                             : fmt::format("{}  and {}\n", text, count_of(all.more_files, "more file"));
}

std::string summary_of(const engine::ReplayReport& report) {
  if (!report.divergence) {
    if (report.steps == 0) return "There is no step to replay.\n";
    if (report.matched == report.steps)
      return fmt::format("Identical: {} replayed.\n", count_of(report.steps, "step"));
    if (report.matched == 0) return "No step could be compared.\n";
    return fmt::format("Identical: {} replayed; {} more could not be compared.\n",
                       count_of(report.matched, "step"), report.steps - report.matched);
  }
  const engine::Divergence& found = *report.divergence;
  return fmt::format("Step {}{}{} differs: {}\n{}Likely cause: {}.\n", found.step,
                     found.service.empty() ? "" : " of ", found.service,
                     printable(shell_join(found.command).substr(0, 500)),
                     describe(found.discrepancies, "recorded", "replayed"), found.explanation);
}

std::string list_runs(const std::vector<std::uint64_t>& runs) {
  constexpr std::size_t kMaxListed = 10;
  const auto listed = std::span(runs).first(std::min(runs.size(), kMaxListed));
  return fmt::format("{} {}{}", runs.size() == 1 ? "run" : "runs", fmt::join(listed, ", "),
                     runs.size() > kMaxListed ? ", ..." : "");
}

std::string summary_of(const engine::RepeatReport& report, std::uint64_t runs) {
  if (report.groups.size() == 1)
    return fmt::format("Identical: {} runs, with exit code {}.\n", runs,
                       report.groups[0].first.outcome.exit_code);
  std::string text = fmt::format("The {} runs differ.\n", runs);
  for (const engine::RepeatReport::Group& group : report.groups) {
    text += fmt::format("{} of {}, with exit code {} ({})\n{}", group.runs.size(), runs,
                        group.first.outcome.exit_code, list_runs(group.runs),
                        describe(group.discrepancies, "run 1", fmt::format("run {}", group.runs[0])));
  }
  return report.ungrouped == 0
             ? text
             : fmt::format("{}{} of {} are like none of those\n", text, report.ungrouped, runs);
}

}  // namespace

engine::Ignored read_ignored(JsonInput& json) {
  engine::Ignored ignored{.paths = json.strings("ignore"), .output = json.flag("ignore_output")};
  if (ignored.paths.size() > 1000) fail(Errc::too_large, "'ignore' may have 1000 paths");
  for (std::string& path : ignored.paths) path = normal_path(sandbox::sandbox_path(path));
  return ignored;
}

Json replay_view(const engine::ReplayReport& report) {
  Json view{{"identical", !report.divergence && (report.matched > 0 || report.steps == 0)},
            {"steps", report.steps},
            {"matched", report.matched},
            {"divergence", nullptr},
            {"warnings", report.warnings},
            {"summary", summary_of(report)}};
  if (const auto& found = report.divergence) {
    view["divergence"] = {{"service", text_or_null(found->service)},
                          {"step", found->step},
                          {"command", found->command},
                          {"cause", found->cause},
                          {"explanation", found->explanation}};
    put_discrepancies(view["divergence"], found->discrepancies);
  }
  return view;
}

Json repeat_view(const engine::RepeatReport& report) {
  Json groups = Json::array();
  std::uint64_t runs = report.ungrouped;
  for (const engine::RepeatReport::Group& group : report.groups) {
    Json view{{"runs", group.runs},
              {"status", to_string(group.first.outcome.status)},
              {"exit_code", group.first.outcome.exit_code}};
    put_bytes(view, "stdout", group.first.out);
    put_bytes(view, "stderr", group.first.err);
    put_discrepancies(view, group.discrepancies);
    groups.push_back(std::move(view));
    runs += group.runs.size();
  }
  return {{"identical", report.groups.size() == 1},
          {"runs", runs},
          {"outcomes", groups},
          {"other_runs", report.ungrouped},
          {"summary", summary_of(report, runs)}};
}

}  // namespace cubby::api
