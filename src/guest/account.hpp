// Users, from the sandbox's own /etc/passwd and /etc/group. A static program cannot use the C library's
// lookup.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace cubby::guest {

constexpr std::string_view kNoSuchUser = "the sandbox has no user";

struct Account {
  std::string name;
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string home = "/";
  std::string shell = "/bin/sh";
};

// `user` is NAME or UID, with an optional :GROUP or :GID. Root and bare numbers need no entry.
Account find_account(std::string_view user, std::string_view passwd, std::string_view group);
Account find_account(std::string_view user);

// Gives this process the account's ids and groups.
void become(const Account& account);
// Throws: the sandbox has no such ids.
[[noreturn]] void refuse_account(const Account& account);
// This process stays root, but the files that it makes are the account's.
void make_files_as(const Account& account);

// The names of ids. One that has none is its number.
class Names {
 public:
  Names();
  std::string user(uid_t id) const { return name_in(users_, id); }
  std::string group(gid_t id) const { return name_in(groups_, id); }

 private:
  static std::string name_in(const std::map<id_t, std::string>& names, id_t id);

  std::map<id_t, std::string> users_;
  std::map<id_t, std::string> groups_;
};

}  // namespace cubby::guest
