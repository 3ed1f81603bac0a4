#include "isolation/container/process_image.hpp"

#include <cstring>
#include <map>
#include <set>
#include <vector>

#include "base/error.hpp"
#include "wire/codec.hpp"

namespace cubby::isolation {
namespace {

// The image is two magic numbers, and then messages that each have their size in front. Parents come first.
constexpr std::size_t kMagicSize = 8;

struct Entry {
  std::uint64_t pid = 0;
  std::uint64_t parent = 0;
  std::uint64_t group = 0;
  std::uint64_t session = 0;
  std::string_view rest;
};

std::string_view take(std::string_view& in, std::size_t size) {
  if (in.size() < size) fail(Errc::damaged, "CRIU's tree of processes is cut short");
  const std::string_view taken = in.substr(0, size);
  in.remove_prefix(size);
  return taken;
}

Entry take_entry(std::string_view& in) {
  std::uint32_t size = 0;
  std::memcpy(&size, take(in, sizeof size).data(), sizeof size);
  Entry entry{.rest = take(in, size)};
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
  const auto size = static_cast<std::uint32_t>(message.append(entry.rest).size());
  out.append(reinterpret_cast<const char*>(&size), sizeof size).append(message);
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

}  // namespace cubby::isolation
