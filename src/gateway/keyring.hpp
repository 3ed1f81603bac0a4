// A home's secrets, its certificate authority, and the key that encrypts both. Each is made, or read, when it
// is first needed, so a home that uses no network pays for none of it.
#pragma once

#include <map>
#include <mutex>

#include "crypto/authority.hpp"
#include "crypto/sealer.hpp"
#include "gateway/policy.hpp"
#include "store/records.hpp"

namespace cubby::gateway {

class Keyring {
 public:
  // With no `key_file`, the key is in the home.
  Keyring(std::string home, std::optional<std::string> key_file);

  const crypto::Sealer& sealer();
  crypto::Authority& authority();
  // Nothing if there is none yet.
  std::optional<std::string> sealed_authority() const;
  // That of another home, which has the same key. Sandboxes trust it from their next start.
  void adopt_authority(const std::string& sealed);
  // What a sandbox trusts: what this machine does, and the authority.
  std::shared_ptr<const std::string> bundle();
  // Any thread may call it. The first call takes a tenth of a second.
  const crypto::TlsClient& verifier();

  // The record is the caller's to store, and then to put.
  store::SecretRecord seal_secret(std::string owner, std::string name, const std::vector<std::string>& hosts,
                                  std::string_view value);
  void put(store::SecretRecord secret);
  void remove(const std::string& owner, const std::string& name) { secrets_.erase({owner, name}); }
  // Null if there is none.
  const store::SecretRecord* find(const std::string& owner, const std::string& name) const;
  std::vector<store::SecretRecord> secrets_of(const std::string& owner) const;

  // It stays the same when the value changes, so running programs need not know.
  std::string placeholder(const std::string& owner, const std::string& name);
  Secret open(const store::SecretRecord& secret);

 private:
  std::string home_;
  std::string key_file_;
  std::optional<crypto::Sealer> sealer_;
  std::optional<crypto::Authority> authority_;
  std::shared_ptr<const std::string> bundle_;
  std::mutex verifier_mutex_;
  std::optional<crypto::TlsClient> verifier_;
  std::map<std::pair<std::string, std::string>, store::SecretRecord> secrets_;
};

// Throws unless it can stand in a header.
void check_credential(std::string_view value);

}  // namespace cubby::gateway
