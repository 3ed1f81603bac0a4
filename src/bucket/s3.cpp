#include "bucket/s3.hpp"

#include <algorithm>
#include <thread>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "store/hash.hpp"

namespace cubby::bucket {
namespace {

using namespace std::chrono_literals;

constexpr int kTries = 6;
constexpr Millis kFirstPause = 100ms;
constexpr Millis kQuickPatience = 1s;
// No further try begins after this long.
constexpr auto kRetryPatience = 20s;
constexpr auto kAilsFor = 30s;
constexpr std::size_t kMaxPrefix = 200;

bool has_only(std::string_view text, std::string_view others) {
  return std::ranges::all_of(text, [&](unsigned char c) {
    return std::isalnum(c) != 0 || others.find(static_cast<char>(c)) != std::string_view::npos;
  });
}

// A completion reports its failure in the body of a success.
bool may_pass(const std::string& method, const fetch::Response& response) {
  if (response.is_success()) return method == "POST" && !text_of(response.body, "Code").empty();
  const std::string code = text_of(response.body, "Code");
  return (response.status >= 500 && response.status != 501) || response.status == 408 ||
         response.status == 429 || code == "RequestTimeout" || code == "IncompleteBody" ||
         code == "ConditionalRequestConflict" || code == "XAmzContentSHA256Mismatch" || code == "BadDigest";
}

// Some stores quote a tag in one answer and not in another.
std::string bare(std::string tag) {
  std::erase(tag, '"');
  return tag;
}

std::string condition_on(const std::string& tag) {
  return tag.empty() ? "If-None-Match: *" : fmt::format("If-Match: \"{}\"", tag);
}

}  // namespace

Place Place::parse(std::string_view url, std::string endpoint) {
  constexpr std::string_view kScheme = "s3://";
  if (!url.starts_with(kScheme)) fail(Errc::invalid_argument, "{} is not s3://BUCKET/PREFIX", in_quotes(url));
  const auto [bucket, prefix] = cut(url.substr(kScheme.size()), '/');
  if (bucket.size() < 3 || bucket.size() > 63 || !has_only(bucket, "-._") || bucket.starts_with('.'))
    fail(Errc::invalid_argument, "{} cannot name a bucket: use 3 to 63 letters, digits, '-' and '.'",
         in_quotes(bucket));
  Place place{.bucket = std::string(bucket), .endpoint = std::move(endpoint)};
  for (const std::string_view part : split(prefix, '/')) {
    if (!has_only(part, "-._") || part == "." || part == ".." || prefix.size() > kMaxPrefix) {
      fail(Errc::invalid_argument,
           "{} cannot be a prefix: use up to {} letters, digits, '-', '_', '.' and '/'", in_quotes(prefix),
           kMaxPrefix);
    }
    if (!part.empty()) place.prefix.append(part).push_back('/');
  }
  if (place.endpoint.empty()) return place;
  const Url parsed = in_context("the endpoint", [&] { return Url::parse(place.endpoint); });
  if (!parsed.credentials.empty() || !has_only(parsed.path, "-._/"))
    fail(Errc::invalid_argument, "the endpoint may have only a host, a port and a plain path");
  return place;
}

std::string Place::text() const {
  std::string url = fmt::format("s3://{}/{}", bucket, prefix);
  url.pop_back();
  return url;
}

S3::S3(Place place, Variables variables)
    : place_(std::move(place)),
      credentials_(std::move(variables)),
      region_(credentials_.setting({"AWS_REGION", "AWS_DEFAULT_REGION"}, "region")) {
  if (region_.empty()) region_ = "us-east-1";
  if (!has_only(region_, "-_")) fail(Errc::invalid_argument, "{} is not a region", in_quotes(region_));
  if (place_.endpoint.empty())
    place_.endpoint = credentials_.setting({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, "endpoint_url");
  // AWS's certificate does not cover a name with dots.
  const bool is_in_host = place_.endpoint.empty() && has_only(place_.bucket, "-");
  const std::string of_aws =
      fmt::format("https://{}s3.{}.amazonaws.com", is_in_host ? place_.bucket + "." : "", region_);
  base_ = Url::parse(place_.endpoint.empty() ? of_aws : place_.endpoint);
  if (!base_.path.ends_with('/')) base_.path += '/';
  if (!is_in_host) base_.path += place_.bucket + "/";
}

std::string S3::url_of(const std::string& key) const {
  return fmt::format("{}/{}", place_.text(), printable(key));
}

bool S3::is_ailing() const {
  return failures_in_a_row_ > 1 && wall_now() - WallTime(Millis(failed_ms_)) < kAilsFor;
}

fetch::Response S3::try_once(const Call& call, const std::string& digest) {
  const Credentials given = credentials_.get(client_, region_);
  fetch::Request request{
      .method = call.method,
      .url = base_,
      .headers = call.headers,
      .body = call.body,
      .signer = {{.scope = region_ + ":s3", .key_id = given.key_id, .secret = given.secret}},
      .patience = call.effort == Effort::quick ? kQuickPatience : 0ms};
  if (call.key) request.url.path += place_.prefix + *call.key;
  if (!call.query.empty()) request.url.path += "?" + call.query;
  request.headers.push_back("x-amz-content-sha256: " + digest);
  if (call.method == "PUT" || call.method == "POST")
    request.headers.emplace_back("Content-Type: application/octet-stream");
  if (!given.token.empty()) request.headers.push_back("x-amz-security-token: " + given.token);
  ++counts_.requests;
  counts_.sent += call.body.size();
  fetch::Response response = client_.send(request);
  counts_.received += response.body.size();
  return response;
}

void S3::refuse(const Call& call, const fetch::Response& response) {
  const std::string code = printable(text_of(response.body, "Code").substr(0, 100));
  const std::string said = fmt::format("status {}{}{}", response.status, code.empty() ? "" : ", ", code);
  if (code == "NoSuchBucket")
    fail(Errc::unavailable, "there is no bucket {} at {}", place_.bucket, base_.authority());
  if (const std::string region = response.header("x-amz-bucket-region"); !region.empty() && region != region_)
    fail(Errc::invalid_argument, "the bucket {} is in another region; set AWS_REGION={}", place_.bucket,
         printable(region));
  if (code == "RequestTimeTooSkewed")
    fail(Errc::permission_denied, "this machine's clock is too far from that of {}", base_.authority());
  if (response.status == 401 || response.status == 403 || code == "ExpiredToken" || code == "InvalidToken") {
    const std::string source = credentials_.get(client_, region_).source;
    credentials_.forget();
    fail(Errc::permission_denied,
         "{} refused the credentials from {} for {} ({}); `cubby remote set` takes new ones",
         base_.authority(), printable(source), place_.text(), said);
  }
  fail(response.status == 501 ? Errc::unsupported : Errc::unavailable, "{} of {} at {} failed: {}",
       call.method, url_of(call.key.value_or("")), base_.authority(), said);
}

fetch::Response S3::send(const Call& call) {
  const std::string digest = store::Hash::of(call.body).hex();
  const auto began = std::chrono::steady_clock::now();
  for (int tries = 1;; ++tries) {
    bool is_final = true;
    try {
      fetch::Response response = try_once(call, digest);
      is_final = !may_pass(call.method, response);
      const bool is_expected =
          response.is_success() || (std::ranges::count(call.expected, response.status) > 0 &&
                                    text_of(response.body, "Code") != "NoSuchBucket");
      if (!is_final || !is_expected) refuse(call, response);
      if (std::chrono::steady_clock::now() - began < kQuickPatience) failures_in_a_row_ = 0;
      return response;
    } catch (const Error& error) {
      ++counts_.failures;
      ++failures_in_a_row_;
      failed_ms_ = to_epoch_ms(wall_now());
      const bool had_no_answer = dynamic_cast<const fetch::NoAnswer*>(&error) != nullptr;
      if ((is_final && !had_no_answer) || call.effort == Effort::quick || tries == kTries ||
          std::chrono::steady_clock::now() - began > kRetryPatience) {
        throw;
      }
    }
    const Millis pause = kFirstPause * (1U << static_cast<unsigned>(tries - 1));
    std::this_thread::sleep_for(pause / 2 + pause * static_cast<unsigned char>(random_bytes(1)[0]) / 512);
  }
}

std::optional<S3::Object> S3::read(Call call) {
  call.expected = {404, 416};
  fetch::Response response = send(call);
  if (response.status == 404) return std::nullopt;
  if (response.status == 416) response.body.clear();
  const std::string range = response.header("content-range");
  const std::uint64_t size =
      parse_number<std::uint64_t>(cut(range, '/').second).value_or(response.body.size());
  return Object{.body = std::move(response.body), .tag = bare(response.header("etag")), .size = size};
}

std::optional<S3::Object> S3::get(const std::string& key, Effort effort) {
  return read({.key = key, .effort = effort});
}

std::optional<S3::Object> S3::get_part(const std::string& key, std::uint64_t offset, std::uint64_t size) {
  return read({.key = key, .headers = {fmt::format("Range: bytes={}-{}", offset, offset + size - 1)}});
}

std::optional<S3::Object> S3::get_end(const std::string& key, std::uint64_t size) {
  return read({.key = key, .headers = {fmt::format("Range: bytes=-{}", size)}});
}

std::optional<std::uint64_t> S3::size_of(const std::string& key) {
  const fetch::Response response = send({.method = "HEAD", .key = key, .expected = {404}});
  return response.status == 404 ? std::nullopt
                                : parse_number<std::uint64_t>(response.header("content-length"));
}

void S3::put(const std::string& key, std::string_view body, Effort effort) {
  if (body.size() > kPartSize) return put_parts(key, body);
  send({.method = "PUT", .key = key, .body = body, .effort = effort});
}

void S3::put_parts(const std::string& key, std::string_view body) {
  const std::string id = text_of(send({.method = "POST", .key = key, .query = "uploads="}).body, "UploadId");
  if (id.empty()) fail(Errc::unavailable, "{} did not begin an upload in parts", base_.authority());
  const std::string query = "uploadId=" + percent_encode(id);
  Rollback abort{[&] {
    try {
      send({.method = "DELETE", .key = key, .query = query, .effort = Effort::quick});
    } catch (const Error&) {
      return;  // the bucket's own rule for unfinished uploads clears it
    }
  }};
  std::string parts = "<CompleteMultipartUpload>";
  for (std::size_t at = 0, number = 1; at < body.size(); at += kPartSize, ++number) {
    const fetch::Response response = send({.method = "PUT",
                                           .key = key,
                                           .query = fmt::format("partNumber={}&{}", number, query),
                                           .body = body.substr(at, kPartSize)});
    parts += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>\"{}\"</ETag></Part>", number,
                         bare(response.header("etag")));
  }
  parts += "</CompleteMultipartUpload>";
  // If the answer to an earlier try was lost, the upload is gone and the object is there.
  const long status =
      send({.method = "POST", .key = key, .query = query, .body = parts, .expected = {404}}).status;
  if (status == 404 && size_of(key) != body.size())
    fail(Errc::unavailable, "the upload of {} was lost", url_of(key));
  abort.dismiss();
}

S3::Outcome S3::put_if(const std::string& key, std::string_view body, const std::string& tag, Effort effort) {
  std::exception_ptr unanswered;
  try {
    const fetch::Response response = send({.method = "PUT",
                                           .key = key,
                                           .headers = {condition_on(tag)},
                                           .body = body,
                                           .expected = {404, 409, 412},
                                           .effort = effort});
    if (response.is_success() && !response.header("etag").empty())
      return {.tag = bare(response.header("etag"))};
  } catch (const fetch::NoAnswer&) {
    // Some stores keep the loser of a race waiting for seconds.
    if (effort == Effort::full) throw;
    unanswered = std::current_exception();
  }
  // What is in the way may be an earlier try, whose answer was lost.
  std::optional<Object> there = get(key, effort);
  if (there && there->body == body) return {.tag = there->tag};
  if (unanswered && there.value_or(Object()).tag == tag) std::rethrow_exception(unanswered);
  return {.instead = std::move(there)};
}

void S3::remove(const std::string& key, const std::string& tag) {
  Call call{.method = "DELETE", .key = key, .expected = {404, 412, 501}};
  if (!tag.empty()) call.headers.push_back(condition_on(tag));
  send(call);
}

void S3::list(const std::string& prefix, const std::function<bool(const Listed&)>& visit) {
  std::string token;
  do {
    const std::string from =
        token.empty() ? "" : fmt::format("continuation-token={}&", percent_encode(token));
    Page page = read_page(
        send({.query = fmt::format("{}list-type=2&prefix={}", from, percent_encode(place_.prefix + prefix))})
            .body);
    for (Listed& object : page.objects) {
      if (!object.key.starts_with(place_.prefix + prefix) || object.key.ends_with('/') ||
          !has_only(object.key, "-._/"))
        continue;
      object.key.erase(0, place_.prefix.size());
      object.tag = bare(object.tag);
      if (!visit(object)) return;
    }
    token = std::move(page.next);
  } while (!token.empty());
}

void S3::make_bucket() {
  if (send({.method = "HEAD", .expected = {403, 404}}).status == 404)
    send({.method = "PUT", .expected = {409}});
}

}  // namespace cubby::bucket
