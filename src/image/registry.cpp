#include "image/registry.hpp"

#include <unistd.h>

#include <thread>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "store/hash.hpp"

namespace cubby::image {
namespace {

using namespace std::chrono_literals;
using Stage = ConnectionError::Stage;

constexpr int kMaxTries = 5;
constexpr int kMaxTriesToConnect = 2;
constexpr Millis kFirstPause = 200ms;
constexpr Millis kMaxPause = 30s;
constexpr const char* kManifestTypes =
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json";

bool may_pass(long status) {
  return status == 408 || status == 429 || (status >= 500 && status != 501);
}

Millis wanted_pause(const Web::Response& response) {
  const std::string text = response.header("retry-after");
  if (const auto seconds = parse_number<std::uint32_t>(text)) return std::chrono::seconds(*seconds);
  const auto time = parse_http_time(text);
  return time ? WallTime(std::chrono::seconds(*time)) - wall_now() : 0ms;
}

Web::Receiver collect_into(std::string& body) {
  return [&body](const Web::Response& /*response*/, std::string_view data) {
    if (body.append(data).size() > kMaxDocument)
      fail(Errc::too_large, "the registry sent a document of over {}", format_size(kMaxDocument));
  };
}

std::string basic(const Login& login) {
  return login.user.empty() && login.password.empty()
             ? ""
             : "Basic " + base64_encode(login.user + ":" + login.password);
}

std::string what_it_says(const Web::Response& response) {
  try {
    std::string message;
    read_json(response.complaint, "",
              [&](const nlohmann::json& body) { message = body.at("errors").at(0).at("message"); });
    return fmt::format("{}, {}", response.status, printable(message.substr(0, 300)));
  } catch (const Error&) {
    return std::to_string(response.status);
  }
}

// What has come of a blob so far.
class Partial {
 public:
  Partial(int file, const Blob& blob) : file_(file), blob_(blob) {
    for (std::string part;
         size_ <= blob.size && !(part = read_at(file, size_, 1_MiB, "a download")).empty();) {
      hasher_.add(part);
      size_ += part.size();
    }
    if (size_ > blob.size) restart();
  }

  std::uint64_t size() const { return size_; }
  std::string digest() { return "sha256:" + hasher_.finish().hex(); }

  void restart() {
    check(::ftruncate(file_, 0), "empty a download");
    hasher_ = {};
    size_ = 0;
  }

  void append(std::string_view data) {
    if (data.size() > blob_.size - size_) {
      restart();
      fail(Errc::invalid_argument, "the registry sent more than the {} bytes that it declared", blob_.size);
    }
    write_at(file_, size_, data, "a download");
    hasher_.add(data);
    size_ += data.size();
  }

 private:
  int file_;
  const Blob& blob_;
  store::Hasher hasher_;
  std::uint64_t size_ = 0;
};

}  // namespace

Challenge Challenge::parse(std::string_view header) {
  auto [scheme, rest] = cut(trim(header), ' ');
  Challenge challenge{.scheme = to_lower(scheme)};
  while (rest.find('=') != std::string_view::npos) {
    const auto [name, after] = cut(rest, '=');
    rest = trim(after);
    std::string value;
    std::size_t at = 0;
    for (bool is_quoted = false; at < rest.size() && (is_quoted || rest[at] != ','); ++at) {
      if (rest[at] == '"') {
        is_quoted = !is_quoted;
      } else {
        value += rest[at] == '\\' && at + 1 < rest.size() ? rest[++at] : rest[at];
      }
    }
    challenge.parameters.emplace(to_lower(trim(name)), std::move(value));
    rest.remove_prefix(std::min(at + 1, rest.size()));
  }
  return challenge;
}

std::optional<Web::Response> Registry::answer(Web& web, Challenge challenge) {
  const Login& login = options_.login;
  const std::scoped_lock lock(mutex_);
  if (challenge.scheme != "bearer" || !login.token.empty()) {
    authorization_ = challenge.scheme == "bearer" ? "Bearer " + login.token : basic(login);
    return std::nullopt;
  }
  Web::Request request{
      .url = in_context("its token server", [&] { return Url::parse(challenge.parameters["realm"]); })};
  if (options_.server.is_secure && !request.url.is_secure && !login.empty()) {
    fail(Errc::permission_denied, "its token server, {}, has no TLS, so it gets no login",
         request.url.authority());
  }
  std::string query = "scope=" + percent_encode(fmt::format("repository:{}:pull", options_.repository));
  if (challenge.parameters.contains("service"))
    query += "&service=" + percent_encode(challenge.parameters["service"]);
  if (login.identity_token.empty()) {
    request.url.path += (request.url.path.find('?') == std::string::npos ? "?" : "&") + query;
    request.authorization = basic(login);
  } else {
    request.form = query + "&client_id=cubby&grant_type=refresh_token&refresh_token=" +
                   percent_encode(login.identity_token);
  }
  std::string body;
  Web::Response response = web.fetch(request, collect_into(body));
  if (!response.is_success()) return response;
  read_json(body, "the token server's answer", [&](const nlohmann::json& document) {
    const std::string token = document.value("token", "");
    authorization_ = "Bearer " + (token.empty() ? document.at("access_token").get<std::string>() : token);
  });
  return std::nullopt;
}

Web::Response Registry::try_once(Web& web, const Attempt& attempt) {
  for (bool has_answered = false;;) {
    Web::Request request{.headers = attempt.headers()};
    {
      const std::scoped_lock lock(mutex_);
      request.url = options_.server;
      request.authorization = authorization_;
    }
    request.url.path =
        join_path(request.url.path, fmt::format("v2/{}/{}", options_.repository, attempt.path));
    Web::Response response;
    try {
      response = web.fetch(request, attempt.receive);
    } catch (const ConnectionError& error) {
      const bool may_be_plain = error.stage == Stage::shaking_hands ||
                                (error.stage == Stage::connecting && request.url.port == 443);
      if (!may_be_plain || !request.url.is_secure || !options_.may_lack_tls || !request.authorization.empty())
        throw;
      const std::scoped_lock lock(mutex_);
      options_.server.is_secure = false;
      if (options_.server.port == 443) options_.server.port = 80;
      continue;
    }
    // Only the registry itself may say where the login goes.
    if (response.status != 401 || !is_same_server(response.url, request.url) ||
        std::exchange(has_answered, true))
      return response;
    if (auto refusal = answer(web, Challenge::parse(response.header("www-authenticate"))))
      return std::move(*refusal);
  }
}

void Registry::explain(const Web::Response& response) const {
  const std::string server = response.url.authority();
  const std::string said = what_it_says(response);
  if (response.status == 401 || response.status == 403) {
    fail(Errc::permission_denied, "{} refuses access ({}): {}", server, said,
         options_.login.empty() ? "there is no such image, or it needs a login, which `docker login` stores"
                                : "the login is wrong or does not cover it, or there is no such image");
  }
  if (response.status == 404)
    fail(Errc::not_found, "{} does not have it ({}); check the name and the tag", server, said);
  if (response.status == 429) {
    const Millis wait = wanted_pause(response);
    fail(Errc::unavailable, "{} is limiting requests ({}); try again {}", server, said,
         wait > 0ms ? "in " + format_duration(wait) : "later, or log in");
  }
  fail(Errc::unavailable, "{} answered {}", server, said);
}

void Registry::pause(Millis time, const std::string& reason) const {
  options_.on_retry(fmt::format("{}; trying again in {}", reason, format_duration(time)));
  for (const auto end = std::chrono::steady_clock::now() + time; std::chrono::steady_clock::now() < end;) {
    options_.keep_going();
    std::this_thread::sleep_for(50ms);
  }
}

void Registry::get(Web& web, const Attempt& attempt) {
  std::uint64_t furthest = attempt.progress();
  for (int tries = 1;; ++tries) {
    try {
      const Web::Response response = try_once(web, attempt);
      if (response.is_success()) return;
      const Millis wait = std::max(wanted_pause(response), kFirstPause * (1 << (tries - 1)));
      if (!may_pass(response.status) || tries >= kMaxTries || wait > kMaxPause) explain(response);
      pause(wait, fmt::format("{} answered {}", response.url.authority(), response.status));
    } catch (const ConnectionError& error) {
      if (error.stage == Stage::shaking_hands && tries >= kMaxTriesToConnect) {
        fail(error.code(), "{}; if it has no TLS, name it under images.insecure in config.yaml",
             error.what());
      }
      // A download that gets further each time goes on for as long as it takes.
      if (attempt.progress() > furthest) tries = 1;
      furthest = std::max(furthest, attempt.progress());
      if (tries >= (error.stage == Stage::transferring || furthest > 0 ? kMaxTries : kMaxTriesToConnect))
        throw;
      pause(kFirstPause * (1 << (tries - 1)), error.what());
    }
  }
}

std::string Registry::read_small(Web& web, const std::string& path, const std::string& accepted) {
  std::string body;
  const auto begin = [&] {
    body.clear();
    return std::vector{"Accept: " + accepted};
  };
  get(web, {.path = path, .headers = begin, .receive = collect_into(body)});
  return body;
}

std::string Registry::manifest(Web& web, const std::string& reference) {
  return read_small(web, "manifests/" + reference, kManifestTypes);
}

std::string Registry::small_blob(Web& web, const Blob& blob) {
  std::string bytes = read_small(web, "blobs/" + blob.digest, "*/*");
  blob.check(bytes);
  return bytes;
}

void Registry::download(Web& web, const Blob& blob, int file,
                        const std::function<void(std::uint64_t)>& on_progress) {
  Partial partial(file, blob);
  bool is_first_part = false;
  const auto begin = [&] {
    is_first_part = true;
    if (partial.size() == blob.size) partial.restart();
    return partial.size() > 0 ? std::vector{fmt::format("Range: bytes={}-", partial.size())}
                              : std::vector<std::string>();
  };
  const auto receive = [&](const Web::Response& response, std::string_view data) {
    if (std::exchange(is_first_part, false) && response.status != 206) partial.restart();
    partial.append(data);
    on_progress(partial.size());
  };
  // What was there at the start may be what is wrong, so it gets one more try from nothing.
  for (bool is_last = partial.size() == 0;; is_last = true) {
    if (partial.size() < blob.size) {
      get(web, {.path = "blobs/" + blob.digest, .headers = begin, .receive = receive, .progress = [&] {
                  return partial.size();
                }});
    }
    const std::string found = partial.digest();
    if (found == blob.digest) return;
    partial.restart();
    if (is_last) fail(Errc::invalid_argument, "the wrong digest: what the registry sent is {}", found);
  }
}

}  // namespace cubby::image
