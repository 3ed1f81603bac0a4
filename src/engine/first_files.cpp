#include "engine/first_files.hpp"

#include "base/fs.hpp"
#include "build/trees.hpp"

namespace cubby::engine {
namespace {

using sandbox::kWorkspace;
using store::TreeEditor;

// It is remembered as a copy is, so that its layer stays for the next sandbox.
Task<store::Pin> put_project_on(sandbox::Vault& vault, std::string owner, store::Pin base,
                                store::Pin project) {
  // No key that a client gives is this long.
  const std::string key = fmt::format("{:<300}", project.hash().hex() + " on " + base.hash().hex());
  store::Pin tree;
  const auto find = [&](store::Checkpoints& checkpoints) {
    if (const auto found = checkpoints.find_copy(owner, key)) tree = vault.objects().pin(*found);
  };
  co_await vault.query(find);
  if (tree.hash()) co_return tree;

  const build::Edit add = [&](TreeEditor& files, store::ObjectWriter& writer) {
    TreeEditor source(writer, project.hash());
    const TreeEditor::Node* workspace = source.find(kWorkspace);
    if (const TreeEditor::Node* old = files.find(kWorkspace, /*follow=*/false);
        old != nullptr && !old->entry.is_directory())
      files.replace(kWorkspace, std::nullopt);
    if (workspace != nullptr) files.graft("/", workspace->entry);
  };
  tree = co_await build::edit(vault, base, add);
  const auto remember = [&](store::Checkpoints& checkpoints) {
    checkpoints.add_copy(owner, key, tree.hash());
  };
  co_await vault.query(remember);
  co_return tree;
}

}  // namespace

Task<std::string> owner_of_copy(sandbox::Vault& vault, build::ImagePtr image, std::string user) {
  if (user.empty() && image) user = image->use.user;
  if (user.empty() || user == "root") co_return "root";
  const auto look_up = [&](const snapshot::Backdrop& backdrop) {
    const auto table = [&](const char* path) {
      const snapshot::Located found =
          snapshot::locate(backdrop, image ? image->record.tree : store::Hash(), path, /*follow=*/true);
      return found.file && found.file->entry.is_file() ? found.folder.read_whole(*found.file, kSmallFileLimit)
                                                       : "";
    };
    const guest::Account account = guest::find_account(user, table("/etc/passwd"), table("/etc/group"));
    return fmt::format("{}:{}", account.uid, account.gid);
  };
  co_return co_await vault.read(image ? image::Ground::bare : image::Ground::host, look_up);
}

Task<FirstFiles> gather_first_files(build::Library& library, const NewSandbox& request,
                                    sandbox::Settings& settings) {
  sandbox::Vault& vault = library.vault();
  FirstFiles files;
  if (const build::ImagePtr& image = request.image) {
    settings.image = image->use;
    if (!request.copy && !image->use.config.directory.empty())
      settings.directory = image->use.config.directory;
    files.tree = image->tree;
    files.layers = co_await library.lay_out(image);
  }
  // Each tree's layer lies on that of the one before.
  const auto stack = [&](store::Pin tree) {
    const auto beneath = std::exchange(files.layers, vault.layers().lease(tree.hash()));
    return vault.make_layers_on(tree.hash(), std::exchange(files.tree, tree));
  };
  if (!request.dependencies.empty()) {
    const store::Pin installed = co_await build::use_dependencies(
        library, request.owner, request.dependencies, request.image, settings);
    co_await stack(installed);
  }
  if (!request.copy) co_return files;

  Copy copy = *request.copy;
  copy.user = co_await owner_of_copy(vault, request.image, copy.user);
  const bool is_alone = !files.tree.hash();
  const Ingested copied = co_await ingest(vault, request.owner, copy, settings.limits.disk.value_or(kMaxSize),
                                          /*to_mount=*/is_alone);
  co_await check_beside_mounts(vault, copied.tree, settings.all_mounts());
  files.project = copied.tree;
  if (is_alone) {
    files.tree = copied.tree;
    files.layers = copied.layer;
  } else {
    const store::Pin whole = co_await put_project_on(vault, request.owner, files.tree, copied.tree);
    co_await stack(whole);
  }
  co_return files;
}

void complete_run(const NewSandbox& request, const std::optional<std::vector<std::string>>& entrypoint,
                  sandbox::Command& command) {
  const image::Config none;
  const image::Config& config = request.image ? request.image->use.config : none;
  const bool is_images_own = command.argv.empty() && !entrypoint;
  if (is_images_own) command.argv = config.command;
  const std::vector<std::string>& front = entrypoint ? *entrypoint : config.entrypoint;
  command.argv.insert(command.argv.begin(), front.begin(), front.end());
  if (command.argv.empty() && request.image)
    fail(Errc::invalid_argument, "the image {} has no command of its own; put one after --",
         request.image->record.name);
  // What the image runs by itself expects the directory that it was built for.
  const std::string program = entrypoint || front.empty() ? "" : front[0];
  const bool is_relative = program.find('/') != std::string::npos && !program.starts_with('/');
  if ((is_images_own || is_relative) && command.directory.empty() &&
      (!config.directory.empty() || !request.copy))
    command.directory = config.directory.empty() ? "/" : config.directory;
  sandbox::check_command(command);
}

}  // namespace cubby::engine
