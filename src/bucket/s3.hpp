// Objects beneath one prefix of an S3 bucket. Any thread may call it, and every call blocks.
//
// What may pass is tried again a few times, and then throws Errc::unavailable. A write that throws may have
// happened all the same.
#pragma once

#include <functional>

#include "bucket/credentials.hpp"
#include "bucket/xml.hpp"

namespace cubby::bucket {

// A stored format.
struct Place {
  std::string bucket;
  std::string prefix;    // empty, or with a slash at its end
  std::string endpoint;  // empty for what the variables say, or else AWS's

  static auto fields(auto& m) { return std::tie(m.bucket, m.prefix, m.endpoint); }
  // s3://BUCKET or s3://BUCKET/PREFIX.
  static Place parse(std::string_view url, std::string endpoint);
  std::string text() const;
};

// For a call that local work waits for: one try, and a second at most.
enum class Effort : std::uint8_t { full, quick };

class S3 {
 public:
  static constexpr std::size_t kPartSize = 8_MiB;

  struct Object {
    std::string body;
    std::string tag;
    std::uint64_t size = 0;  // of the whole, if the body is a part
  };
  struct Outcome {
    std::string tag;                // empty unless the object is now ours
    std::optional<Object> instead;  // what is there, if it is not
  };
  struct Counts {
    std::atomic<std::uint64_t> requests = 0;
    std::atomic<std::uint64_t> failures = 0;
    std::atomic<std::uint64_t> sent = 0;
    std::atomic<std::uint64_t> received = 0;
  };

  S3(Place place, Variables variables);

  const Place& place() const { return place_; }
  // As a user would name that object.
  std::string url_of(const std::string& key) const;
  const Counts& counts() const { return counts_; }
  // Whether calls have kept failing lately. It does not block.
  bool is_ailing() const;
  void cancel() { client_.cancel(); }

  // These give nothing if there is no such object.
  std::optional<Object> get(const std::string& key, Effort effort = Effort::full);
  std::optional<Object> get_part(const std::string& key, std::uint64_t offset, std::uint64_t size);
  std::optional<Object> get_end(const std::string& key, std::uint64_t size);
  std::optional<std::uint64_t> size_of(const std::string& key);

  // A large one goes in parts.
  void put(const std::string& key, std::string_view body, Effort effort = Effort::full);
  // Only over the object that has that tag; with none, only if there is no object. No other writer may use
  // the same body.
  Outcome put_if(const std::string& key, std::string_view body, const std::string& tag,
                 Effort effort = Effort::full);
  // Not every store heeds the tag.
  void remove(const std::string& key, const std::string& tag = "");
  // In order, until `visit` gives false.
  void list(const std::string& prefix, const std::function<bool(const Listed&)>& visit);
  void make_bucket();

 private:
  struct Call {
    std::string method = "GET";
    std::optional<std::string> key;  // or else the bucket itself
    std::string query;               // sorted and encoded, as the signature needs it
    std::vector<std::string> headers;
    std::string_view body;
    std::vector<long> expected;  // statuses, besides a success
    Effort effort = Effort::full;
  };

  fetch::Response try_once(const Call& call, const std::string& digest);
  fetch::Response send(const Call& call);
  [[noreturn]] void refuse(const Call& call, const fetch::Response& response);
  std::optional<Object> read(Call call);
  void put_parts(const std::string& key, std::string_view body);

  Place place_;
  CredentialSource credentials_;
  std::string region_;
  Url base_;  // its path ends in a slash
  fetch::Client client_;
  Counts counts_;
  std::atomic<std::uint64_t> failed_ms_ = 0;
  std::atomic<std::uint64_t> failures_in_a_row_ = 0;
};

}  // namespace cubby::bucket
