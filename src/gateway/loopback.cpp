#include "gateway/loopback.hpp"

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/inet.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace cubby::gateway {
namespace {

// Below those that the kernel hands out, one of which might be taken by the time the daemon starts again.
constexpr unsigned kFirstPort = 20000;
constexpr unsigned kPortCount = 10000;

}  // namespace

std::vector<Fd> listen_on_loopback(const std::string& file, std::string_view what) {
  const auto last = parse_number<std::uint16_t>(trim(read_file_if_exists(AT_FDCWD, file).value_or("")));
  std::vector<Fd> listeners;
  std::uint16_t port = 0;
  for (int tries = 0; listeners.empty(); ++tries) {
    const unsigned chance = parse_number<unsigned>(random_hex(6), 16).value_or(0);
    port = tries == 0 && last ? *last : static_cast<std::uint16_t>(kFirstPort + chance % kPortCount);
    // A browser tries both addresses, so another user must not be left the second.
    for (const Address& address : {kLoopback, kLoopback6}) {
      try {
        listeners.push_back(listen_tcp({.address = address, .port = port}));
      } catch (const Error& error) {
        if (error.os_error() != EADDRINUSE && address.is_v6) break;
        listeners.clear();
        if (error.os_error() != EADDRINUSE || tries == 50) throw;
        break;
      }
    }
  }
  if (last && last != port) log::warn("port {} is taken, so {} now have the port {}", *last, what, port);
  if (last != port) write_file(AT_FDCWD, file, fmt::format("{}\n", port));
  return listeners;
}

}  // namespace cubby::gateway
