#include "replay/script.hpp"

#include "store/directory.hpp"
#include "wire/codec.hpp"

namespace cubby::replay {
namespace {

constexpr std::uint64_t kMaxEntrySize = 8_MiB;
constexpr std::uint64_t kMaxMemory = 1_GiB;

std::string read_start(const store::ObjectSource& objects, const store::Entry& file, std::size_t limit) {
  std::string text(std::min<std::uint64_t>(file.size, limit), '\0');
  const Source source = store::contents_source(objects, file);
  for (std::span<char> rest = text; !rest.empty();) {
    const std::size_t count = source(rest);
    if (count == 0) fail(Errc::damaged, "a file of the recording is cut short");
    rest = rest.subspan(count);
  }
  return text;
}

std::uint64_t memory_of(const Entry& entry) {
  const wire::Start& start = entry.command.start;
  return sizeof(Script::Item) +
         sizeof(std::string) * (entry.names.size() + start.argv.size() + start.env.size() +
                                start.determinism.shared.size() + entry.outcome.denied.size());
}

}  // namespace

Script::Script(const store::ObjectSource& objects, store::Pin recording, std::uint64_t first)
    : objects_(objects), recording_(std::move(recording)) {
  const store::Entry root = store::root_of(objects, recording_.hash());
  const store::Directory files(objects, &root);
  std::uint64_t memory = 0;
  for (std::uint64_t number = first; number < kMaxEntries; ++number) {
    const store::Entry* file = files.find(file_name(number));
    if (file == nullptr) break;
    if (!file->is_file() || file->size > kMaxEntrySize)
      fail(Errc::damaged, "entry {} of the recording is damaged", number);
    Item& item =
        items_.emplace_back(Item{.entry = wire::decode<Entry>(read_start(objects, *file, kMaxEntrySize))});
    memory += file->size + memory_of(item.entry);
    if (memory > kMaxMemory)
      fail(Errc::too_large, "the recording's entries take over {}; start from a later checkpoint",
           format_size(kMaxMemory));
    for (std::size_t part = 0; part < kParts; ++part) {
      const store::Entry* bulk = files.find(file_name(number, part));
      item.parts.at(part) = bulk != nullptr && bulk->is_file() ? *bulk : store::Entry{.mode = S_IFREG};
    }
  }
}

Source Script::source(const Item& item, std::size_t part) const {
  return store::contents_source(objects_, item.parts.at(part));
}

std::string Script::read(const Item& item, std::size_t part, std::size_t limit) const {
  return read_start(objects_, item.parts.at(part), limit);
}

}  // namespace cubby::replay
