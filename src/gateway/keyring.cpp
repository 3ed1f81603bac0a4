#include "gateway/keyring.hpp"

#include <algorithm>

#include "base/durable.hpp"
#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace cubby::gateway {
namespace {

constexpr std::size_t kMaxCredential = 16_KiB;
constexpr std::size_t kMaxName = 100;
constexpr std::size_t kMaxHosts = 64;
constexpr const char* kAuthorityFile = "authority";
constexpr std::string_view kAuthority = "the certificate authority";

std::string purpose_of(const store::SecretRecord& secret) {
  // With its hosts, so that whoever can only change the catalog cannot have it sent elsewhere.
  return fmt::format("the secret {} of {} for {}", secret.name, secret.owner, join(secret.hosts, " "));
}

void check_secret_name(const std::string& name) {
  constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_";
  if (name.size() > kMaxName || name.find_first_of(kLetters) != 0 ||
      name.find_first_not_of(std::string(kLetters) + "0123456789") != std::string::npos) {
    fail(Errc::invalid_argument, "{} cannot name a secret: use a variable's name, such as GITHUB_TOKEN",
         in_quotes(name));
  }
  if (name == "PATH" || name == "HOME")
    fail(Errc::invalid_argument, "a secret cannot take the place of {}", name);
}

}  // namespace

void check_credential(std::string_view value) {
  if (value.empty()) fail(Errc::invalid_argument, "the value is empty");
  if (value.size() > kMaxCredential)
    fail(Errc::too_large, "the value is over {}", format_size(kMaxCredential));
  if (std::ranges::any_of(value, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; })) {
    fail(Errc::invalid_argument,
         "the value has a line break or a control character, which no header can carry");
  }
}

Keyring::Keyring(std::string home, std::optional<std::string> key_file)
    : home_(std::move(home)), key_file_(key_file.value_or(join_path(home_, "secrets.key"))) {}

const crypto::Sealer& Keyring::sealer() {
  if (sealer_) return *sealer_;
  if (!stat_at(AT_FDCWD, key_file_)) {
    in_context("make the key for secrets, " + key_file_,
               [&] { write_durably(key_file_, random_bytes(crypto::Sealer::kKeySize)); });
  }
  const std::string key = read_file(AT_FDCWD, key_file_, 4_KiB);
  if (key.size() < crypto::Sealer::kKeySize) {
    fail(Errc::damaged, "{} must have at least {} random bytes", key_file_, crypto::Sealer::kKeySize);
  }
  return sealer_.emplace(key);
}

crypto::Authority& Keyring::authority() {
  if (authority_) return *authority_;
  const crypto::Sealer& key = sealer();
  if (const auto sealed = sealed_authority()) {
    try {
      return authority_.emplace(key.open(*sealed, kAuthority));
    } catch (const Error& error) {
      log::warn("{}; sandboxes trust its successor from their next start", error.what());
    }
  }
  const std::string pem = crypto::Authority::generate();
  write_durably(join_path(home_, kAuthorityFile), key.seal(pem, kAuthority));
  return authority_.emplace(pem);
}

std::optional<std::string> Keyring::sealed_authority() const {
  return read_file_if_exists(AT_FDCWD, join_path(home_, kAuthorityFile));
}

void Keyring::adopt_authority(const std::string& sealed) {
  const std::string pem = sealer().open(sealed, kAuthority);
  write_durably(join_path(home_, kAuthorityFile), sealed);
  authority_.emplace(pem);
  bundle_.reset();
}

std::shared_ptr<const std::string> Keyring::bundle() {
  if (!bundle_) {
    bundle_ = std::make_shared<const std::string>(authority().certificate() + crypto::trusted_certificates());
  }
  return bundle_;
}

const crypto::TlsClient& Keyring::verifier() {
  const std::scoped_lock lock(verifier_mutex_);
  return verifier_ ? *verifier_ : verifier_.emplace(crypto::trusted_certificates());
}

store::SecretRecord Keyring::seal_secret(std::string owner, std::string name,
                                         const std::vector<std::string>& hosts, std::string_view value) {
  check_credential(value);
  if (hosts.size() > kMaxHosts) fail(Errc::invalid_argument, "a secret can have {} hosts", kMaxHosts);
  if (!hosts.empty()) check_secret_name(name);
  store::SecretRecord secret{.owner = std::move(owner), .name = std::move(name), .updated = wall_now()};
  const store::SecretRecord* old = find(secret.owner, secret.name);
  secret.created = old != nullptr ? old->created : secret.updated;
  secret.version = old != nullptr ? old->version + 1 : 1;
  for (const std::string& host : hosts) secret.hosts.push_back(Rule::parse_for_secret(host).text());
  secret.sealed = sealer().seal(value, purpose_of(secret));
  return secret;
}

void Keyring::put(store::SecretRecord secret) {
  store::SecretRecord& place = secrets_[{secret.owner, secret.name}];
  place = std::move(secret);
}

const store::SecretRecord* Keyring::find(const std::string& owner, const std::string& name) const {
  const auto found = secrets_.find({owner, name});
  return found == secrets_.end() ? nullptr : &found->second;
}

std::vector<store::SecretRecord> Keyring::secrets_of(const std::string& owner) const {
  std::vector<store::SecretRecord> found;
  for (auto at = secrets_.lower_bound({owner, ""}); at != secrets_.end() && at->first.first == owner; ++at) {
    found.push_back(at->second);
  }
  return found;
}

std::string Keyring::placeholder(const std::string& owner, const std::string& name) {
  return "cubby-placeholder-" + sealer().name_for(fmt::format("{} {}", name, owner));
}

Secret Keyring::open(const store::SecretRecord& secret) {
  Secret opened{.name = secret.name,
                .placeholder = placeholder(secret.owner, secret.name),
                .value = sealer().open(secret.sealed, purpose_of(secret))};
  for (const std::string& host : secret.hosts) opened.hosts.push_back(Rule::parse_for_secret(host));
  return opened;
}

}  // namespace cubby::gateway
