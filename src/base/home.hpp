// Where the client and the daemon meet: the data directory, CUBBY_HOME.
#pragma once

#include <string>

#include "base/fd.hpp"

namespace cubby::home {

constexpr const char* kSocket = "cubby.sock";
// In a sandbox: the way to its own history.
constexpr const char* kInsideSocket = "/run/cubby/cubby.sock";
// In a sandbox too: a preset's files, and the certificates that it trusts.
constexpr const char* kNetworkFiles = "/run/cubby/net";
constexpr const char* kLog = "daemon.log";
// The daemon holds this lock for as long as it runs.
constexpr const char* kDaemonLock = "daemon.lock";

// The absolute path that CUBBY_HOME names, or the default for this user.
std::string path();

// Opens the directory, and creates it if need be. One that is shared or belongs to someone else is refused.
Fd open_or_create(const std::string& path);

}  // namespace cubby::home
