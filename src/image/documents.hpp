// The JSON documents of OCI and Docker images. Each may be hostile.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "base/units.hpp"

namespace cubby::image {

constexpr std::size_t kMaxDocument = 4_MiB;
constexpr std::size_t kMaxLayers = 256;

// This machine's, as an image names it.
std::string_view architecture();
// With a bound on its depth. A member of the wrong type that `read` asks for is an Error too.
void read_json(std::string_view text, std::string_view what,
               const std::function<void(const nlohmann::json&)>& read);

struct Blob {
  std::string digest;
  std::uint64_t size = 0;

  // Throws unless these are its bytes.
  void check(std::string_view bytes) const;
};

// An index has only choices, and any other has none.
struct Manifest {
  struct Choice {
    Blob blob;
    std::string platform;  // OS/ARCHITECTURE, if it says
    std::string variant;
    std::vector<std::string> names;
  };
  std::vector<Choice> choices;
  Blob config;
  std::vector<Blob> layers;

  static Manifest parse(std::string_view text);
  // The choice that runs on this machine.
  const Blob& choose() const;
};

// How an image wants its commands run.
struct Config {
  std::string json = "{}";  // the member `config` of its document, whole
  std::map<std::string, std::string> env;
  std::string user;
  std::string directory;
  std::vector<std::string> entrypoint;
  std::vector<std::string> command;
  std::vector<std::string> volumes;

  static Config parse(std::string_view text);
};

struct Description {
  Config config;
  std::vector<std::string> diff_ids;  // the digests of its layers once they are decompressed

  // Throws if it is not for this machine.
  static Description parse(std::string_view text);
};

}  // namespace cubby::image
