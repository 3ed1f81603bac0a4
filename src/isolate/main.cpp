// cubby-isolate: runs the commands of a sandbox on the isolate tier. See wire/isolate_protocol.hpp.
#include <curl/curl.h>
#include <nss.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/socket.hpp"
#include "isolate/confinement.hpp"
#include "isolate/runtime.hpp"
#include "wire/isolate_protocol.hpp"

int main() {
  using namespace cubby;
  try {
    // While no file of the sandbox's is in view, since these read their configuration.
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) fail(Errc::internal, "cannot set up libcurl");
    // Otherwise the sandbox's nsswitch.conf could name a library of a script's making.
    if (__nss_configure_lookup("hosts", "files dns") != 0) fail(Errc::internal, "cannot set up lookups");
    isolate::Runtime runtime;
    isolate::confine();
    for (Packet packet = receive_packet(STDIN_FILENO); packet.fds.size() == wire::kIsolateFdCount;
         packet = receive_packet(STDIN_FILENO))
      runtime.run(std::move(packet.fds));
    ::_exit(0);
  } catch (const std::exception& error) {
    const std::string line =
        fmt::format("cubby-isolate: {}; only a sandbox's guest starts this program\n", error.what());
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    ::_exit(1);
  }
}
