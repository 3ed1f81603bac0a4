// Servers other than this machine's daemon. The client has no TLS and no resolver, which would slow every
// start of it, so `cubbyd --connect` makes each connection.
#pragma once

#include "base/fd.hpp"
#include "base/host.hpp"

namespace cubby::cli {

// CUBBY_URL, if it is set.
const std::optional<Url>& remote_daemon();
// A socket that leads to that server. If it cannot be reached, the first answer is an error of the API's
// form.
Fd connect_to_server(const Url& url, bool only_public = false);
// A request's first line, and the headers that say which daemon is meant and who asks.
std::string request_start(std::string_view method, std::string_view target);

}  // namespace cubby::cli
