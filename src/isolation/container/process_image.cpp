#include "isolation/container/process_image.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <vector>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "wire/codec.hpp"

namespace cubby::isolation {
namespace {

// An image is two magic numbers, and then messages that each have their size in front. Parents come first.
constexpr std::size_t kMagicSize = 8;

struct Entry {
  std::uint64_t pid = 0;
  std::uint64_t parent = 0;
  std::uint64_t group = 0;
  std::uint64_t session = 0;
  std::string_view rest;
};

std::string_view take(std::string_view& in, std::size_t size) {
  if (in.size() < size) fail(Errc::damaged, "CRIU's image is cut short");
  const std::string_view taken = in.substr(0, size);
  in.remove_prefix(size);
  return taken;
}

std::string_view take_message(std::string_view& in) {
  std::uint32_t size = 0;
  std::memcpy(&size, take(in, sizeof size).data(), sizeof size);
  return take(in, size);
}

void put_message(std::string& out, std::string_view message) {
  const auto size = static_cast<std::uint32_t>(message.size());
  out.append(reinterpret_cast<const char*>(&size), sizeof size).append(message);
}

struct Field {
  std::uint64_t number = 0;
  std::string_view contents;  // of a text or a message
  std::string_view whole;
};

std::vector<Field> fields_of(std::string_view message) {
  std::vector<Field> fields;
  while (!message.empty()) {
    const std::string_view from = message;
    const std::uint64_t tag = wire::take_number(message);
    if (tag % 8 != 0 && tag % 8 != 2) fail(Errc::unsupported, "CRIU's image has a field of an unknown form");
    const std::uint64_t value = wire::take_number(message);
    const std::string_view contents = take(message, tag % 8 == 2 ? value : 0);
    fields.push_back(
        {.number = tag / 8, .contents = contents, .whole = from.substr(0, from.size() - message.size())});
  }
  return fields;
}

// The numbers are those of regfile.proto.
std::string without_checks(std::string_view file, const std::vector<std::string>& directories) {
  constexpr std::uint64_t kName = 6;
  constexpr std::uint64_t kSize = 8;
  constexpr std::uint64_t kMode = 10;
  std::string out;
  bool is_shared = false;
  for (const Field& field : fields_of(file)) {
    const auto holds_it = [&](const std::string& directory) { return is_within(field.contents, directory); };
    if (field.number == kName) is_shared = std::ranges::any_of(directories, holds_it);
    if (!is_shared || (field.number != kSize && field.number != kMode)) out += field.whole;
  }
  return out;
}

Entry take_entry(std::string_view& in) {
  Entry entry{.rest = take_message(in)};
  std::uint64_t field = 0;
  for (std::uint64_t* number : {&entry.pid, &entry.parent, &entry.group, &entry.session}) {
    if (wire::take_number(entry.rest) != ++field << 3U)
      fail(Errc::unsupported, "CRIU's tree of processes has an unknown form");
    *number = wire::take_number(entry.rest);
  }
  return entry;
}

void put_entry(std::string& out, const Entry& entry) {
  std::string message;
  std::uint64_t field = 0;
  for (const std::uint64_t number : {entry.pid, entry.parent, entry.group, entry.session}) {
    wire::put_number(message, ++field << 3U);
    wire::put_number(message, number);
  }
  put_message(out, message.append(entry.rest));
}

}  // namespace

std::string rehome_orphans(std::string_view image) {
  std::string out(take(image, kMagicSize));
  std::vector<Entry> entries;
  while (!image.empty()) entries.push_back(take_entry(image));
  std::map<std::uint64_t, const Entry*> by_pid;
  for (const Entry& entry : entries) {
    if (by_pid.empty() ? entry.pid != 1 || entry.parent != 0 : !by_pid.contains(entry.parent))
      fail(Errc::damaged, "CRIU's tree of processes is out of order");
    if (!by_pid.emplace(entry.pid, &entry).second) fail(Errc::damaged, "CRIU's tree of processes has a loop");
  }

  // One whose parent has since made a session of its own is no orphan.
  const auto is_orphan = [&](const Entry& entry) {
    const Entry* at = &entry;
    while (at->parent > 1 && at->pid != entry.session) {
      at = by_pid.at(at->parent);
      if (at->session == entry.session) return false;
      if (at->pid != at->session) return true;
    }
    return entry.parent > 1 && at->pid != entry.session && entry.session != 1;
  };
  std::map<std::uint64_t, std::set<std::uint64_t>> homes;  // by session: those of its orphans' parents
  for (const Entry& entry : entries) {
    if (entry.parent == 1 || is_orphan(entry)) homes[entry.session].insert(by_pid.at(entry.parent)->session);
  }
  for (Entry entry : entries) {
    if (!by_pid.contains(entry.session) && homes[entry.session] == std::set<std::uint64_t>{1}) {
      entry.session = 1;
    } else if (is_orphan(entry)) {
      entry.parent = 1;
    }
    put_entry(out, entry);
  }
  return out;
}

std::string allow_changes(std::string_view image, const std::vector<std::string>& directories) {
  constexpr std::uint64_t kRegularFile = 3;
  std::string out(take(image, kMagicSize));
  while (!image.empty()) {
    std::string message;
    for (const Field& field : fields_of(take_message(image))) {
      if (field.number != kRegularFile) {
        message += field.whole;
        continue;
      }
      const std::string file = without_checks(field.contents, directories);
      wire::put_number(message, (kRegularFile * 8) + 2);
      wire::put_number(message, file.size());
      message += file;
    }
    put_message(out, message);
  }
  return out;
}

}  // namespace cubby::isolation
