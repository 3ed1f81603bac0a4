#include "guest/account.hpp"

#include <grp.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"

namespace cubby::guest {
namespace {

using Row = std::vector<std::string_view>;

// The well-formed rows of a passwd or group file. Both have the name first and the number third.
std::vector<Row> rows_of(std::string_view file, std::size_t columns) {
  std::vector<Row> rows;
  for (const std::string_view line : split(file, '\n')) {
    Row row = split(line, ':');
    if (row.size() == columns && parse_number<id_t>(row[2])) rows.push_back(std::move(row));
  }
  return rows;
}

const Row* find_row(const std::vector<Row>& rows, std::string_view key) {
  const auto found =
      std::ranges::find_if(rows, [&](const Row& row) { return row[0] == key || row[2] == key; });
  return found == rows.end() ? nullptr : &*found;
}

id_t number(std::string_view text) {
  return parse_number<id_t>(text).value_or(0);
}

// A sandbox that has wrecked these files must still be able to run the command that repairs them.
std::string read_table(const char* path) {
  try {
    const Fd file = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
    return S_ISREG(stat_fd(file.get()).st_mode) ? read_all(file.get(), kSmallFileLimit, path) : "";
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

Account find_account(std::string_view user, std::string_view passwd, std::string_view group) {
  const auto [user_key, group_key] = cut(user, ':');
  const std::vector<Row> users = rows_of(passwd, 7);
  const std::vector<Row> groups = rows_of(group, 4);

  Account account{.name = std::string(user_key)};
  if (const Row* row = find_row(users, user_key)) {
    account.name = (*row)[0];
    account.uid = number((*row)[2]);
    account.gid = parse_number<gid_t>((*row)[3]).value_or(account.uid);
    if (!(*row)[5].empty()) account.home = (*row)[5];
    if (!(*row)[6].empty()) account.shell = (*row)[6];
  } else if (user_key == "root" || parse_number<uid_t>(user_key)) {
    account.uid = account.gid = number(user_key);
    if (account.uid == 0) account.home = "/root";
  } else {
    fail(Errc::invalid_argument, "{} {}; its /etc/passwd lists them", kNoSuchUser, in_quotes(user_key));
  }

  if (!group_key.empty()) {
    const Row* row = find_row(groups, group_key);
    if (row == nullptr && !parse_number<gid_t>(group_key)) {
      fail(Errc::invalid_argument, "the sandbox has no group {}; its /etc/group lists them",
           in_quotes(group_key));
    }
    account.gid = number(row != nullptr ? (*row)[2] : group_key);
  }
  // To the kernel, -1 means "no change", which would leave the command as root.
  if (account.uid == static_cast<uid_t>(-1) || account.gid == static_cast<gid_t>(-1)) {
    fail(Errc::invalid_argument, "{} is not a valid user", in_quotes(user));
  }
  for (const Row& row : groups) {
    const Row members = split(row[3], ',');
    if (std::ranges::find(members, account.name) != members.end()) account.groups.push_back(number(row[2]));
  }
  return account;
}

Account find_account(std::string_view user) {
  return find_account(user, read_table("/etc/passwd"), read_table("/etc/group"));
}

void become(const Account& account) {
  // The guest is root with no groups already, and a sandbox with a single id may not call setgroups at all.
  if (account.uid == 0 && account.gid == 0 && account.groups.empty()) return;
  const bool changed =
      (account.groups.empty() || ::setgroups(account.groups.size(), account.groups.data()) == 0) &&
      ::setgid(account.gid) == 0 && ::setuid(account.uid) == 0;
  if (!changed) refuse_account(account);
}

void refuse_account(const Account& account) {
  fail(Errc::unsupported,
       "cannot run as user {} ({}:{}): the sandbox has no such ids. Without subordinate ids it has only "
       "root; see "
       "`cubby doctor`",
       in_quotes(account.name), account.uid, account.gid);
}

void make_files_as(const Account& account) {
  // gVisor has no setfsuid.
  std::ignore = ::setegid(account.gid);
  std::ignore = ::seteuid(account.uid);
  // That has emptied the effective set.
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets{};
  check(::syscall(SYS_capget, &header, sets.data()), "read the capabilities");
  for (__user_cap_data_struct& set : sets) set.effective = set.permitted;
  check(::syscall(SYS_capset, &header, sets.data()), "keep root's capabilities");
}

Names::Names() {
  const std::string passwd = read_table("/etc/passwd");
  const std::string group = read_table("/etc/group");
  for (const Row& row : rows_of(passwd, 7)) users_.emplace(number(row[2]), row[0].substr(0, 256));
  for (const Row& row : rows_of(group, 4)) groups_.emplace(number(row[2]), row[0].substr(0, 256));
}

std::string Names::name_in(const std::map<id_t, std::string>& names, id_t id) {
  const auto found = names.find(id);
  return found == names.end() ? std::to_string(id) : found->second;
}

}  // namespace cubby::guest
