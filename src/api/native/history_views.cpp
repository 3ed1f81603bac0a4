#include "api/native/history_views.hpp"

#include "api/json_output.hpp"

namespace cubby::api {
namespace {

using store::Checkpoint;

Json change_json(snapshot::Change change, const std::string& path) {
  Json view{{"change", to_string(change)}};
  put_bytes(view, "path", path);
  return view;
}

Json checkpoint_json(const engine::Sandbox& sandbox, const Checkpoint& checkpoint) {
  return {{"id", checkpoint.id},
          {"parent", text_or_null(checkpoint.parent)},
          {"label", text_or_null(checkpoint.label)},
          {"command", checkpoint.command.empty() ? Json() : Json(store::unpack_command(checkpoint.command))},
          {"created", format_time(checkpoint.created())},
          {"kind", to_string(checkpoint.kind)},
          {"exit_code", checkpoint.kind == Checkpoint::Kind::command ? Json(checkpoint.exit_code) : Json()},
          {"jobs", words(checkpoint.jobs)},
          {"key", text_or_null(checkpoint.key)},
          {"files", checkpoint.files},
          {"bytes", checkpoint.bytes},
          {"stored_bytes", checkpoint.stored},
          {"memory", static_cast<bool>(checkpoint.memory)},
          {"thinned", checkpoint.is_thinned},
          {"current", checkpoint.id == sandbox.recorder().head().id}};
}

}  // namespace

void put_changes(Json& object, const std::optional<snapshot::ChangeList>& changes) {
  object["changed"] = changes ? Json::array() : Json();
  if (!changes) return;
  for (const auto& [path, change] : changes->paths()) object["changed"].push_back(change_json(change, path));
  if (changes->omitted() > 0) object["changed_omitted"] = changes->omitted();
}

std::string checkpoint_view(const engine::Sandbox& sandbox, const Checkpoint& checkpoint) {
  return line(checkpoint_json(sandbox, checkpoint));
}

std::string return_view(const engine::Sandbox& sandbox, const engine::Sandbox::Returned& returned) {
  return line({{"from", checkpoint_json(sandbox, returned.left)},
               {"to", checkpoint_json(sandbox, returned.target)},
               {"undone", returned.undone ? checkpoint_json(sandbox, *returned.undone) : Json()},
               {"current", sandbox.recorder().head().id},
               {"has_processes", sandbox.has_kept_processes()}});
}

std::string change_view(snapshot::Change change, const std::string& path) {
  return line(change_json(change, path));
}

std::string changes_view(const snapshot::ChangeList& changes) {
  Json view;
  put_changes(view, changes);
  return line(view);
}

std::string plan_view(const Checkpoint& checkpoint) {
  return line({{"checkpoint", checkpoint.id}});
}

std::string collection_view(const engine::Collected& collected) {
  return line(
      {{"thinned", collected.thinned}, {"freed_bytes", collected.freed}, {"store_bytes", collected.kept}});
}

std::string check_view(const engine::Checked& checked) {
  Json problems = Json::array();
  for (const engine::Damage& damage : checked.damage) {
    problems.push_back({{"sandbox", text_or_null(damage.sandbox)},
                        {"checkpoint", text_or_null(damage.checkpoint)},
                        {"path", text_or_null(damage.path)},
                        {"problem", damage.problem},
                        {"repaired", damage.repaired}});
  }
  return line({{"clean", problems.empty()},
               {"checkpoints", checked.checkpoints},
               {"objects", checked.objects},
               {"problems", problems}});
}

}  // namespace cubby::api
