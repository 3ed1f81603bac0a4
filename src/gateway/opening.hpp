// What the first bytes from a sandbox say about the site that it wants.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cubby::gateway {

struct Opening {
  enum class Kind : std::uint8_t {
    unfinished,  // the start of TLS or of HTTP: wait for more
    undecided,   // may be passed on, but its first line could yet turn out to be HTTP
    tls,
    http,
    http2,
    malformed,  // it starts as TLS does, and is not one hello with one name at most
    other,
  };
  Kind kind = Kind::other;
  std::string server_name;  // of TLS, if it has one
  // Its TLS hello names the protocols that it takes, and HTTP/1 is not among them.
  bool refuses_http1 = false;
};

// The bytes may be hostile. It never asks for more than 128 KiB.
Opening read_opening(std::string_view bytes, bool expects_tls = false);

}  // namespace cubby::gateway
