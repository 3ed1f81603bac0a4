#include "sandbox/saved_memory.hpp"

#include <algorithm>

#include "sandbox/journal.hpp"
#include "wire/codec.hpp"

namespace cubby::sandbox {

std::vector<std::string> MemoryNote::mounts_of(const Settings& settings) {
  std::vector<std::string> paths;
  for (const isolation::Mount& mount : settings.all_mounts()) paths.push_back(mount.guest);
  std::ranges::sort(paths);
  return paths;
}

MemoryNote read_usable_note(const Context& context, const Settings& settings, const store::Hash& memory) {
  auto note = wire::decode<MemoryNote>(context.vault.memories().read(memory, MemoryNote::kFile));
  if (!note.has_image) return note;
  if (!std::ranges::all_of(note.jobs, [](const std::string& job) { return task_id_of(job).has_value(); }))
    fail(Errc::damaged, "its note is damaged");
  if (note.isolation != to_string(settings.tier()))
    fail(Errc::unsupported, "it was saved on the {} tier, and only files move between tiers",
         printable(note.isolation));
  if (note.ground != context.vault.image_of(settings.ground())->fingerprint)
    fail(Errc::unsupported, "it was saved on other software than the host image has now");
  if (note.mounts != MemoryNote::mounts_of(settings))
    fail(Errc::unsupported, "it was saved with other mounts or volumes");
  context.tiers[settings.tier()].check(note.needs);
  return note;
}

Task<> check_memory(const Context& context, Settings settings, store::Hash memory, std::string remedy) {
  try {
    const auto check = [&] { read_usable_note(context, settings, memory); };
    co_await context.vault.workers().run(check);
  } catch (const Error& error) {
    fail(error.code(), "its memory cannot be restored here: {}; {}", error.what(), remedy);
  }
}

}  // namespace cubby::sandbox
