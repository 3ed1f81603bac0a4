#pragma once

#include <string>

namespace cubby::daemon {

// Joins the socket that is stdin to the server of that URL, so that the client needs no TLS and no resolver.
// If there is no connection, the client reads an HTTP error that says why.
void connect_stdin_to(const std::string& url, bool only_public);
// "private" if that host has such an address, and otherwise "public".
std::string describe_reach(const std::string& host);

}  // namespace cubby::daemon
