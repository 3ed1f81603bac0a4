#include "bucket/credentials.hpp"

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "bucket/xml.hpp"

namespace cubby::bucket {

using namespace std::chrono_literals;

// A file's may have been rotated.
constexpr auto kRereadAfter = 1min;

Profile read_profile(std::string_view text, const std::string& name) {
  Profile profile;
  bool is_wanted = false;
  bool is_nested = false;
  const std::string plain = plain_text(text);
  for (const std::string_view raw : split(plain, '\n')) {
    const std::string_view line = trim(raw);
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    if (line.starts_with('[')) {
      const std::vector<std::string_view> heading = words(cut(line.substr(1), ']').first);
      is_wanted = !heading.empty() && heading.back() == name &&
                  (heading.size() == 1 || (heading.size() == 2 && heading[0] == "profile"));
      is_nested = false;
      continue;
    }
    // A key with no value opens the settings of one service, which are indented.
    if (!is_wanted || (is_nested && raw.front() != line.front())) continue;
    const auto [key, value] = cut(line, '=');
    const std::vector<std::string_view> parts = words(value);
    is_nested = parts.empty();
    const bool has_comment = parts.size() > 1 && (parts[1].starts_with('#') || parts[1].starts_with(';'));
    profile[to_lower(trim(key))] = has_comment ? parts[0] : trim(value);
  }
  return profile;
}

std::string CredentialSource::variable(const char* name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? "" : found->second;
}

Profile CredentialSource::profile() const {
  const std::string named = variable("AWS_PROFILE");
  Profile merged;
  for (const auto& [chooser, usual] :
       {std::pair{"AWS_SHARED_CREDENTIALS_FILE", "credentials"}, {"AWS_CONFIG_FILE", "config"}}) {
    std::string path = variable(chooser);
    if (path.empty() && !variable("HOME").empty()) path = fmt::format("{}/.aws/{}", variable("HOME"), usual);
    if (path.empty() || !exists(AT_FDCWD, path)) continue;
    merged.merge(read_profile(read_file(AT_FDCWD, path, 1_MiB), named.empty() ? "default" : named));
  }
  if (merged.empty() && !named.empty())
    fail(Errc::invalid_argument, "AWS_PROFILE is {}, and there is no such profile", in_quotes(named));
  return merged;
}

std::string CredentialSource::setting(const std::vector<const char*>& variables, const char* key) const {
  for (const char* name : variables) {
    if (std::string value = variable(name); !value.empty()) return value;
  }
  return profile()[key];
}

Credentials CredentialSource::assume_role(fetch::Client& client, const std::string& region,
                                          const std::string& role, const std::string& token_file) {
  if (role.empty())
    fail(Errc::invalid_argument, "a web identity needs AWS_ROLE_ARN, or role_arn in its profile");
  std::string endpoint = setting({"AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"}, "endpoint_url");
  if (endpoint.empty()) endpoint = fmt::format("https://sts.{}.amazonaws.com", region);
  const std::string session = setting({"AWS_ROLE_SESSION_NAME"}, "role_session_name");
  const std::string form = fmt::format(
      "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn={}&RoleSessionName={}&WebIdentityToken={}",
      percent_encode(role), percent_encode(session.empty() ? "cubby" : session),
      percent_encode(trim(read_file(AT_FDCWD, token_file, 64_KiB))));
  const fetch::Response response =
      client.send({.method = "POST", .url = Url::parse(endpoint), .body = form, .patience = 10s});
  Credentials given{.key_id = text_of(response.body, "AccessKeyId"),
                    .secret = text_of(response.body, "SecretAccessKey"),
                    .token = text_of(response.body, "SessionToken"),
                    .source = "the role " + role};
  if (!response.is_success() || given.secret.empty()) {
    fail(response.status >= 500 ? Errc::unavailable : Errc::permission_denied,
         "the web identity in {} was not given the role {}: status {} {}", token_file, printable(role),
         response.status, printable(text_of(response.body, "Message")));
  }
  const WallTime now = wall_now();
  good_until_ = now + (parse_time(text_of(response.body, "Expiration")).value_or(now + 15min) - now) / 2;
  return given;
}

Credentials CredentialSource::find(fetch::Client& client, const std::string& region) {
  if (variable("AWS_ACCESS_KEY_ID").empty() != variable("AWS_SECRET_ACCESS_KEY").empty())
    fail(Errc::invalid_argument, "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
  if (!variable("AWS_ACCESS_KEY_ID").empty()) {
    return {.key_id = variable("AWS_ACCESS_KEY_ID"),
            .secret = variable("AWS_SECRET_ACCESS_KEY"),
            .token = variable("AWS_SESSION_TOKEN"),
            .source = "AWS_ACCESS_KEY_ID"};
  }
  if (const std::string file = setting({"AWS_WEB_IDENTITY_TOKEN_FILE"}, "web_identity_token_file");
      !file.empty())
    return assume_role(client, region, setting({"AWS_ROLE_ARN"}, "role_arn"), file);
  Profile own = profile();
  const std::string name =
      "the profile " + (variable("AWS_PROFILE").empty() ? "default" : variable("AWS_PROFILE"));
  for (const char* key : {"role_arn", "sso_session", "sso_start_url", "credential_process"}) {
    if (own.contains(key))
      fail(Errc::unsupported,
           "{} has {}, which Cubby does not follow; `aws configure export-credentials` gives keys", name,
           key);
  }
  if (own["aws_access_key_id"].empty() || own["aws_secret_access_key"].empty()) {
    fail(Errc::permission_denied,
         "there are no credentials for the bucket; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
         "AWS_PROFILE, or "
         "AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN");
  }
  return {.key_id = own["aws_access_key_id"],
          .secret = own["aws_secret_access_key"],
          .token = own["aws_session_token"],
          .source = name};
}

Credentials CredentialSource::get(fetch::Client& client, const std::string& region) {
  const std::scoped_lock lock(mutex_);
  if (wall_now() < good_until_) return known_;
  good_until_ = {};
  known_ = find(client, region);
  if (good_until_ == WallTime()) good_until_ = wall_now() + kRereadAfter;
  return known_;
}

void CredentialSource::forget() {
  const std::scoped_lock lock(mutex_);
  good_until_ = {};
}

}  // namespace cubby::bucket
