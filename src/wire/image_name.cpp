#include "wire/image_name.hpp"

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/inet.hpp"
#include "base/text.hpp"

namespace cubby::wire {
namespace {

constexpr std::size_t kMaxName = 255;
constexpr std::size_t kMaxTag = 128;
constexpr std::string_view kOfficial = "library/";
constexpr std::string_view kLettersAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789";

// Letters and digits, joined by a dot, one or two underscores, or any number of dashes.
bool is_component(std::string_view text) {
  for (std::size_t at = text.find_first_not_of(kLettersAndDigits); at != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(kLettersAndDigits, at);
    if (at == 0 || end == std::string_view::npos) return false;
    const std::string_view joint = text.substr(at, end - at);
    if (joint != "." && joint != "_" && joint != "__" &&
        joint.find_first_not_of('-') != std::string_view::npos)
      return false;
    at = text.find_first_not_of(kLettersAndDigits, end);
  }
  return !text.empty();
}

bool is_tag(std::string_view text) {
  const auto is_allowed = [](unsigned char byte) {
    return std::isalnum(byte) != 0 || byte == '_' || byte == '.' || byte == '-';
  };
  return !text.empty() && text.size() <= kMaxTag && text[0] != '.' && text[0] != '-' &&
         std::ranges::all_of(text, is_allowed);
}

bool looks_like_registry(std::string_view first) {
  return first.find_first_of(".:") != std::string_view::npos || first == "localhost";
}

std::string parse_registry(std::string_view text) {
  const auto [host, port] = split_port(text);
  const std::string normal = parse_host(host);
  if (port) return host_and_port(normal, parse_port(*port));
  if (normal.find(':') != std::string::npos) return "[" + normal + "]";
  if (!looks_like_registry(normal)) fail(Errc::invalid_argument, "its registry needs a dot or a port");
  return registry_of_key(normal);
}

ImageName parse_parts(std::string_view text) {
  ImageName name{.registry = std::string(kDefaultRegistry)};
  if (text.find("://") != std::string_view::npos)
    fail(Errc::invalid_argument, "leave out the part up to ://");
  if (const std::size_t at = text.find('@'); at != std::string_view::npos) {
    name.digest = text.substr(at + 1);
    text = text.substr(0, at);
    if (!is_digest(name.digest))
      fail(Errc::invalid_argument, "a digest is sha256: and 64 hexadecimal digits");
  }
  if (const auto [first, rest] = cut(text, '/'); first.size() < text.size() && looks_like_registry(first)) {
    name.registry = parse_registry(first);
    text = rest;
  }
  const auto [repository, tag] = cut(text, ':');
  if (repository.size() < text.size() && !is_tag(tag)) {
    fail(Errc::invalid_argument, "a tag has up to {} letters, digits, '_', '.' and '-'", kMaxTag);
  }
  if (!std::ranges::all_of(split(repository, '/'), is_component) || repository.size() > kMaxName) {
    fail(Errc::invalid_argument,
         "it is [REGISTRY/]NAME[:TAG], and NAME has lower-case letters and digits, joined by '/', '.', '_' "
         "or '-'");
  }
  name.tag = tag.empty() && name.digest.empty() ? "latest" : tag;
  const bool is_official =
      name.registry == kDefaultRegistry && repository.find('/') == std::string_view::npos;
  name.repository = fmt::format("{}{}", is_official ? kOfficial : "", repository);
  return name;
}

}  // namespace

bool is_digest(std::string_view text) {
  const auto [algorithm, hex] = cut(text, ':');
  return algorithm == "sha256" && hex.size() == 64 &&
         hex.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string registry_of_key(std::string_view key) {
  if (const std::size_t scheme = key.find("://"); scheme != std::string_view::npos)
    key.remove_prefix(scheme + 3);
  const std::string host = to_lower(cut(key, '/').first);
  const auto [first, rest] = cut(host, '.');
  return rest == kDefaultRegistry && (first == "index" || first == "registry-1") ? std::string(rest) : host;
}

ImageName ImageName::parse(std::string_view text) {
  return in_context(in_quotes(text) + " is not an image's name", [&] { return parse_parts(text); });
}

std::string ImageName::text() const {
  std::string name = fmt::format("{}/{}", registry, repository);
  if (registry == kDefaultRegistry) {
    if (repository.starts_with(kOfficial) && std::ranges::count(repository, '/') == 1) {
      name = repository.substr(kOfficial.size());
    } else if (!looks_like_registry(cut(repository, '/').first)) {
      name = repository;
    }
  }
  return digest.empty() ? fmt::format("{}:{}", name, tag) : fmt::format("{}@{}", name, digest);
}

}  // namespace cubby::wire
