#include "guest/process_tree.hpp"

#include <csignal>
#include <map>
#include <set>
#include <vector>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"

namespace cubby::guest {
namespace {

// Parent to children, from /proc/PID/stat.
std::multimap<pid_t, pid_t> read_families(pid_t root, pid_t session) {
  std::multimap<pid_t, pid_t> families;
  const Fd proc = open_dir(AT_FDCWD, "/proc");
  for (const std::string& name : list_dir(proc.get())) {
    const auto pid = parse_number<pid_t>(name);
    if (!pid) continue;
    try {
      // PID (NAME) STATE PARENT GROUP SESSION ...; the name may hold anything.
      const std::string stat = read_file(proc.get(), name + "/stat");
      const auto fields = words(std::string_view(stat).substr(stat.rfind(')') + 1));
      if (fields.size() < 4) continue;
      const pid_t parent = parse_number<pid_t>(fields[1]).value_or(0);
      families.emplace(
          parent == 1 && session != 0 && parse_number<pid_t>(fields[3]) == session ? root : parent, *pid);
    } catch (const Error&) {
      continue;  // it has ended
    }
  }
  return families;
}

}  // namespace

void kill_descendants(pid_t root, const std::set<pid_t>& spared, pid_t session) {
  // Stopping comes first. A stopped process cannot fork and keeps its place under the limit, so even a fork
  // bomb is caught whole; killing its members one by one would make room for new ones.
  constexpr int kMaxRounds = 20;
  std::set<pid_t> stopped;
  for (int round = 0; round < kMaxRounds; ++round) {
    const std::size_t known = stopped.size();
    std::multimap<pid_t, pid_t> families = read_families(root, session);
    for (std::vector<pid_t> parents{root}; !parents.empty();) {
      const auto [first, last] = families.equal_range(parents.back());
      parents.pop_back();
      for (auto child = first; child != last; ++child) {
        if (spared.contains(child->second)) continue;
        if (stopped.insert(child->second).second) ::kill(child->second, SIGSTOP);
        parents.push_back(child->second);
      }
      families.erase(first, last);
    }
    if (stopped.size() == known) break;
  }
  for (const pid_t pid : stopped) ::kill(pid, SIGKILL);
}

}  // namespace cubby::guest
