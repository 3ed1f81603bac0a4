#include "image/host_etc.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "image/image.hpp"

namespace cubby::image {
namespace {

constexpr id_t kUser = 1000;
constexpr id_t kNobody = 65534;

// What programs in /usr need in order to run. Nothing that names a mirror, a proxy or a person belongs here.
constexpr auto kPublicNames = std::to_array<const char*>({
    // Links, the loader, and what system this is
    "alternatives",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "os-release",
    "debian_version",
    "lsb-release",
    "shells",
    "login.defs",
    "adduser.conf",
    "deluser.conf",
    "ucf.conf",
    // Tables
    "protocols",
    "services",
    "rpc",
    "mime.types",
    "magic",
    "magic.mime",
    "locale.alias",
    "terminfo",
    "inputrc",
    "manpath.config",
    "papersize",
    "xml",
    "sgml",
    // Certificates and fonts
    "ca-certificates",
    "ca-certificates.conf",
    "crypto-policies",
    "fonts",
    // Languages and the tools that cannot start without their files
    "python[0-9]*",
    "perl",
    "java-*",
    "php",
    "R",
    "texmf",
    "groff",
    "ImageMagick-*",
    "ghostscript",
});
constexpr auto kPublicPaths = std::to_array<const char*>({
    "chromium.d/default-flags",
    "ssl/certs",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "pki/ca-trust",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "pki/tls/openssl.cnf",
    "dpkg/origins",
    "dpkg/dpkg.cfg",
    "vim/vimrc",
    "maven/m2.conf",
    "maven/logging",
});

constexpr std::string_view kProfile =
    R"(# PATH is left as it is, so that a login shell keeps the sandbox's tools.
for script in /etc/profile.d/*.sh; do
  if [ -r "$script" ]; then . "$script"; fi
done
unset script
if [ -n "${BASH-}" ] && [ -n "${PS1-}" ]; then . /etc/bash.bashrc; fi
)";

// So that a commit works at once, and in a mounted repository, which may belong to another user.
constexpr std::string_view kGitConfig = R"([user]
	name = Sandbox
	email = sandbox@localhost
[safe]
	directory = *
)";

constexpr std::string_view kPamRules = R"(auth     sufficient pam_rootok.so
auth     required   pam_unix.so
account  required   pam_permit.so
password required   pam_unix.so
session  required   pam_permit.so
)";

bool is_system_id(std::string_view text) {
  const auto id = parse_number<id_t>(text);
  return id && *id != 0 && (*id < kUser || *id == kNobody);
}

}  // namespace

std::vector<std::string> public_etc_paths() {
  std::vector<std::string> paths;
  for (const std::string& name : list_dir(open_dir(AT_FDCWD, "/etc").get())) {
    const auto matches = [&](const char* pattern) { return ::fnmatch(pattern, name.c_str(), 0) == 0; };
    if (std::ranges::any_of(kPublicNames, matches)) paths.push_back("/etc/" + name);
  }
  for (const char* path : kPublicPaths) paths.push_back(join_path("/etc", path));
  return paths;
}

Accounts sandbox_accounts(std::string_view host_passwd, std::string_view host_group) {
  const std::string shell = exists(AT_FDCWD, "/bin/bash") ? "/bin/bash" : "/bin/sh";
  Accounts accounts;
  const auto add_user = [&](std::string_view name, auto uid, auto gid, std::string_view home,
                            std::string_view login) {
    accounts.passwd += fmt::format("{}:x:{}:{}::{}:{}\n", name, uid, gid, home, login);
    accounts.shadow += fmt::format("{}:*:1::::::\n", name);
  };
  add_user("root", 0, 0, "/root", shell);
  accounts.group = "root:x:0:\n";
  for (const std::string_view line : split(host_passwd, '\n')) {
    const auto row = split(line, ':');
    if (row.size() != 7 || !is_system_id(row[2]) || row[0] == "user" || row[5].starts_with("/home/")) {
      continue;
    }
    add_user(row[0], row[2], row[3], row[5], row[6]);
  }
  for (const std::string_view line : split(host_group, '\n')) {
    const auto row = split(line, ':');
    if (row.size() == 4 && is_system_id(row[2]) && row[0] != "user") {
      accounts.group += fmt::format("{}:x:{}:\n", row[0], row[2]);
    }
  }
  add_user("user", kUser, kUser, "/home/user", shell);
  accounts.group += fmt::format("user:x:{}:\n", kUser);
  return accounts;
}

void build_etc(const RootBuilder& root) {
  for (const std::string& path : public_etc_paths()) root.copy_public(path, path.substr(1));

  const Accounts accounts = sandbox_accounts(read_file_if_exists(AT_FDCWD, "/etc/passwd").value_or(""),
                                             read_file_if_exists(AT_FDCWD, "/etc/group").value_or(""));
  root.file("etc/passwd", accounts.passwd);
  root.file("etc/group", accounts.group);
  root.file("etc/shadow", accounts.shadow, 0600);
  root.directory("home/user", 0755, kUser);

  root.file("etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n");
  root.file("etc/profile", kProfile);
  root.file("etc/bash.bashrc", "if [ -n \"${PS1-}\" ]; then PS1='\\u@\\h:\\w\\$ '; fi\n");
  root.file("etc/gitconfig", kGitConfig);
  root.file("etc/pam.d/other", kPamRules);
  root.file("etc/timezone", "Etc/UTC\n");
  root.link("etc/localtime", "/usr/share/zoneinfo/Etc/UTC");
  root.link("etc/mtab", "/proc/self/mounts");
  for (const char* name : kSuppliedInEtc) {
    root.link(join_path("etc", name), join_path(kSuppliedDir, name));
  }
  for (const char* name :
       {"profile.d", "skel", "default", "apt/apt.conf.d", "apt/preferences.d", "apt/sources.list.d"}) {
    root.directory(join_path("etc", name));
  }
}

}  // namespace cubby::image
