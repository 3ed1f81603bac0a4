// One repository of a registry. Every call blocks. Several threads may call it, each with its own Web.
#pragma once

#include <mutex>

#include "image/documents.hpp"
#include "image/web.hpp"

namespace cubby::image {

struct Login {
  std::string user;
  std::string password;
  std::string identity_token;  // which a token server takes in their place
  std::string token;           // which the registry takes as it is

  bool empty() const { return user.empty() && password.empty() && identity_token.empty() && token.empty(); }
};

// What a WWW-Authenticate header asks for. The scheme and the names are in lower case.
struct Challenge {
  std::string scheme;
  std::map<std::string, std::string> parameters;

  static Challenge parse(std::string_view header);
};

class Registry {
 public:
  struct Options {
    Url server;
    bool may_lack_tls = false;
    std::string repository;
    Login login;
    // Called while it waits to try again. It may throw to give up.
    std::function<void()> keep_going;
    std::function<void(const std::string&)> on_retry;
  };

  explicit Registry(Options options) : options_(std::move(options)) {}

  // By tag or digest. The caller checks the digest.
  std::string manifest(Web& web, const std::string& reference);
  std::string small_blob(Web& web, const Blob& blob);
  // Goes on from what `file` has. When it returns, that is the blob, with the right digest.
  void download(Web& web, const Blob& blob, int file,
                const std::function<void(std::uint64_t done)>& on_progress);

 private:
  struct Attempt {
    std::string path;
    std::function<std::vector<std::string>()> headers;  // asked anew for each try
    Web::Receiver receive;
    std::function<std::uint64_t()> progress = [] { return 0; };
  };

  std::string read_small(Web& web, const std::string& path, const std::string& accepted);
  void get(Web& web, const Attempt& attempt);
  Web::Response try_once(Web& web, const Attempt& attempt);
  // The refusal of the token server, if any.
  std::optional<Web::Response> answer(Web& web, Challenge challenge);
  [[noreturn]] void explain(const Web::Response& response) const;
  void pause(Millis time, const std::string& reason) const;

  Options options_;
  std::mutex mutex_;  // for the server and the authorization
  std::string authorization_;
};

}  // namespace cubby::image
