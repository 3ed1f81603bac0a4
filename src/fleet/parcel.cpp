#include "fleet/parcel.hpp"

#include <unistd.h>

#include <span>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/walk.hpp"
#include "fleet/records.hpp"
#include "sandbox/saved_memory.hpp"
#include "store/contents.hpp"
#include "store/tree_editor.hpp"

namespace cubby::fleet {
namespace {

using store::Directory;
using store::Edits;
using store::Entry;
using store::Hash;
using store::ObjectWriter;

// Small, so that one more record costs little.
constexpr std::size_t kRecordsInAFile = 32;
constexpr std::uint64_t kMaxFile = 1_GiB;

// The daemon's own files.
image::IdRange own_ids() {
  return {.first = ::geteuid(), .count = 1};
}

void add_file(ObjectWriter& writer, Edits& directory, const std::string& name, std::string_view bytes) {
  store::store_contents(writer, bytes, directory[name].emplace(Entry{.name = name, .mode = S_IFREG | 0600U}));
}

Entry directory_of(ObjectWriter& writer, const std::string& name, Edits children) {
  Entry entry{.name = name, .mode = S_IFDIR | 0700U};
  Directory(writer, nullptr).rewrite(writer, std::move(children), entry);
  return entry;
}

void add_records(ObjectWriter& writer, Edits& directory, const std::string& name, const auto& records) {
  Edits files;
  for (std::size_t at = 0; at < records.size(); at += kRecordsInAFile) {
    const auto some = std::span(records).subspan(at, std::min(kRecordsInAFile, records.size() - at));
    add_file(writer, files, fmt::format("{:08}", files.size()), encode_records(some));
  }
  directory[name] = directory_of(writer, name, std::move(files));
}

std::string text_of(const store::ObjectSource& objects, const Entry* file) {
  if (file == nullptr || !file->is_file() || file->size > kMaxFile)
    fail(Errc::damaged, "it lacks one of its records");
  std::string text(file->size, '\0');
  store::read_contents(objects, *file,
                       [&](std::uint64_t at, std::string_view part) { text.replace(at, part.size(), part); });
  return text;
}

void read_records(const store::ObjectSource& objects, const Entry* directory, auto& records) {
  const Directory files(objects, directory);
  for (const Entry* file : files.entries()) decode_records(text_of(objects, file), records);
}

bool is_plain(const std::string& name) {
  return !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789") == std::string::npos;
}

std::set<std::string> builds_needed(sandbox::Vault& vault, const Contents& contents) {
  std::set<Hash> memories;
  for (const Contents::Sandbox& sandbox : contents.sandboxes) {
    memories.insert(sandbox.record.files.memory);
    for (const store::Checkpoint& checkpoint : sandbox.history) memories.insert(checkpoint.memory);
  }
  memories.erase(Hash());
  std::set<std::string> builds;
  for (const Hash& memory : memories)
    builds.insert(wire::decode<sandbox::MemoryNote>(vault.memories().read(memory, sandbox::MemoryNote::kFile))
                      .needs.programs);
  std::erase_if(builds, [](const std::string& build) { return !is_plain(build); });
  return builds;
}

// With its name only once it is whole. Without `replaces`, one that is there stays.
void write_directory(const store::ObjectSource& objects, const Entry& entry, const std::string& path,
                     bool replaces) {
  if (!replaces && exists(AT_FDCWD, path)) return;
  const std::string draft = fmt::format("{}-{}", path, random_id());
  make_dir(AT_FDCWD, draft, 0700);
  const Rollback discard{[&] { remove_tree(AT_FDCWD, draft); }};
  const Fd directory = open_dir(AT_FDCWD, draft);
  const Directory files(objects, &entry);
  for (const Entry* file : files.entries()) {
    const Fd out = open_at(directory.get(), file->name, O_WRONLY | O_CREAT | O_EXCL, file->mode & 0755U);
    write_all(out.get(), text_of(objects, file), path);
    if (!replaces) check(::fsync(out.get()), "sync {}", path);
  }
  if (replaces) remove_tree(AT_FDCWD, path);
  if (::rename(draft.c_str(), path.c_str()) < 0 && errno != ENOTEMPTY) throw_os_error(errno, "name " + path);
}

}  // namespace

store::Pin Packer::keep(store::ObjectStore& objects, ObjectWriter& writer, const Entry& root) {
  const Hash tree = store::put_tree(writer, root);
  writer.commit();
  return last_ = objects.pin(tree);
}

store::Pin Packer::pack(sandbox::Vault& vault, const std::string& home, const Contents& contents) {
  ObjectWriter writer(vault.objects());
  // After a failure, what the directories remember is not of that tree.
  const store::Pin last = std::exchange(last_, {});
  store::TreeEditor old(writer, last.hash());
  std::map<std::string, snapshot::PlainDirectory> known = std::exchange(directories_, {});
  const auto add_directory = [&](Edits& parent, const std::string& in_tree, const std::string& path) {
    const Fd directory = open_if_exists(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    if (!directory) return;
    const auto* before = old.find(in_tree);
    const Entry found =
        (directories_[path] = std::move(known[path]))
            .look(writer, directory.get(), own_ids(), before != nullptr ? &before->entry : nullptr);
    Entry& entry = parent[base_name(in_tree)].emplace(found);
    entry.name = base_name(in_tree);
  };

  Edits sandboxes;
  for (const Contents::Sandbox& sandbox : contents.sandboxes) {
    const std::string& id = sandbox.record.id;
    Edits files;
    add_file(writer, files, "record", encode_record(sandbox.record));
    add_file(writer, files, "shares", encode_records(sandbox.shares));
    add_file(writer, files, "gate", sandbox.gate);
    add_records(writer, files, "history", sandbox.history);
    add_records(writer, files, "journal", sandbox.journal);
    add_directory(files, fmt::format("/sandboxes/{}/output", id), fmt::format("{}/output/{}", home, id));
    sandboxes[id] = directory_of(writer, id, std::move(files));
  }
  Edits programs;
  for (const std::string& build : builds_needed(vault, contents))
    add_directory(programs, "/programs/" + build, fmt::format("{}/bin/{}", home, build));
  Edits root;
  root["sandboxes"] = directory_of(writer, "sandboxes", std::move(sandboxes));
  root["programs"] = directory_of(writer, "programs", std::move(programs));
  if (contents.environment) {
    add_file(writer, root, "environment", encode_record(*contents.environment));
    add_records(writer, root, "history", contents.environment_history);
    add_records(writer, root, "mocks", contents.mock_changes);
  }
  return keep(vault.objects(), writer, directory_of(writer, "", std::move(root)));
}

store::Pin Packer::pack_volume(sandbox::Vault& vault, int directory) {
  ObjectWriter writer(vault.objects());
  const store::Pin last = std::exchange(last_, {});
  const Entry old = store::root_of(writer, last.hash());
  return keep(vault.objects(), writer, volume_.look(writer, directory, vault.ids(), &old));
}

Contents unpack_contents(const store::ObjectSource& objects, const Hash& parcel) {
  const Entry top = store::root_of(objects, parcel);
  const Directory root(objects, &top);
  const Directory sandboxes(objects, root.find("sandboxes"));
  Contents contents;
  for (const Entry* entry : sandboxes.entries()) {
    const Directory files(objects, entry);
    Contents::Sandbox& sandbox = contents.sandboxes.emplace_back();
    const store::SandboxRecord& record = sandbox.record =
        decode_record<store::SandboxRecord>(text_of(objects, files.find("record")));
    if (record.id != entry->name || !is_plain(record.id))
      fail(Errc::damaged, "a sandbox in it has no valid id");
    decode_records(text_of(objects, files.find("shares")), sandbox.shares);
    sandbox.gate = text_of(objects, files.find("gate"));
    read_records(objects, files.find("history"), sandbox.history);
    read_records(objects, files.find("journal"), sandbox.journal);
  }
  if (const Entry* environment = root.find("environment"))
    contents.environment = decode_record<store::EnvironmentRecord>(text_of(objects, environment));
  read_records(objects, root.find("history"), contents.environment_history);
  read_records(objects, root.find("mocks"), contents.mock_changes);
  return contents;
}

void unpack_files(const store::ObjectSource& objects, const Hash& parcel, const Contents& contents,
                  const std::string& home) {
  store::TreeEditor tree(objects, parcel);
  for (const Contents::Sandbox& sandbox : contents.sandboxes) {
    const std::string& id = sandbox.record.id;
    if (const auto* output =
            tree.find(fmt::format("/sandboxes/{}/output", sandbox.first_id.empty() ? id : sandbox.first_id)))
      write_directory(objects, output->entry, fmt::format("{}/output/{}", home, id), /*replaces=*/true);
  }
  const auto* programs = tree.find("/programs");
  const Directory builds(objects, programs != nullptr ? &programs->entry : nullptr);
  for (const Entry* build : builds.entries())
    write_directory(objects, *build, fmt::format("{}/bin/{}", home, build->name), /*replaces=*/false);
}

}  // namespace cubby::fleet
