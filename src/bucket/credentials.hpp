// AWS's credentials, found where its own tools look: variables, web identity, and profiles. No metadata
// service is ever asked.
#pragma once

#include <map>
#include <mutex>

#include "fetch/client.hpp"

namespace cubby::bucket {

// Those that start with AWS_, and HOME.
using Variables = std::map<std::string, std::string>;
using Profile = std::map<std::string, std::string>;

// What a `credentials` or `config` file has for that profile.
Profile read_profile(std::string_view text, const std::string& name);

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string token;
  std::string source;  // for messages
};

class CredentialSource {
 public:
  explicit CredentialSource(Variables variables) : variables_(std::move(variables)) {}

  // A variable such as AWS_REGION, or else that key of the profile. Empty if there is neither.
  std::string setting(const std::vector<const char*>& variables, const char* key) const;
  // Any thread may call it. It blocks if they must be renewed, and throws if there are none.
  Credentials get(fetch::Client& client, const std::string& region);
  // They have been refused, and so are looked for again.
  void forget();

 private:
  std::string variable(const char* name) const;
  Profile profile() const;
  Credentials find(fetch::Client& client, const std::string& region);
  Credentials assume_role(fetch::Client& client, const std::string& region, const std::string& role,
                          const std::string& token_file);

  Variables variables_;
  std::mutex mutex_;
  Credentials known_;
  WallTime good_until_;
};

}  // namespace cubby::bucket
