#include "fleet/setup.hpp"

#include <unistd.h>

#include "base/durable.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "wire/aws_variables.hpp"
#include "wire/codec.hpp"

namespace cubby::fleet {

constexpr std::string_view kPurpose = "the bucket's credentials";

std::optional<Setup> Setup::load(const std::string& home) {
  const std::string path = join_path(home, kFile);
  const std::optional<std::string> stored = read_file_if_exists(AT_FDCWD, path, 1_MiB);
  if (!stored) return std::nullopt;
  return in_context(path, [&] { return wire::decode<Setup>(*stored); });
}

void Setup::save(const std::string& home) const {
  write_durably(join_path(home, kFile), wire::encode(*this));
}

void Setup::seal(gateway::Keyring& keyring, const bucket::Variables& given) {
  std::vector<std::string> lines;
  for (const auto& [name, value] : given) lines.push_back(fmt::format("{}={}", name, value));
  sealed_variables = lines.empty() ? "" : keyring.sealer().seal(store::pack_command(lines), kPurpose);
}

bucket::Variables Setup::variables(gateway::Keyring& keyring) const {
  bucket::Variables found;
  const std::string packed =
      sealed_variables.empty() ? "" : keyring.sealer().open(sealed_variables, kPurpose);
  for (const std::string& line : store::unpack_command(packed)) found.emplace(cut(line, '='));
  if (wire::name_credentials(found)) return found;
  for (char* const* line = environ; *line != nullptr; ++line) {
    const auto [name, value] = cut(*line, '=');
    if (name.starts_with("AWS_") || name == "HOME") found.emplace(name, value);
  }
  return found;
}

std::string node_id(const std::string& home, const std::string& stem) {
  const std::string path = join_path(home, "node");
  if (const auto known = read_file_if_exists(AT_FDCWD, path, 1_KiB); known && !trim(*known).empty())
    return std::string(trim(*known));
  const std::string id = fmt::format("{}-{}", stem, random_hex(8));
  write_durably(path, id + "\n");
  return id;
}

}  // namespace cubby::fleet
