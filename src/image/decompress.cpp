#include "image/decompress.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include <archive.h>

#include "base/error.hpp"
#include "base/units.hpp"
#include "tree/archive_input.hpp"

namespace cubby::image {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kLongestMagic = 10;
constexpr std::size_t kPart = 256_KiB;
constexpr std::size_t kPartsAhead = 16;

// Shorter only at the end.
std::string read_up_to(const Source& source, std::size_t size) {
  std::string data(size, '\0');
  std::size_t done = 0;
  for (std::size_t count = 1; count > 0 && done < size; done += count)
    count = source(std::span(data).subspan(done));
  data.resize(done);
  return data;
}

// Gives the parts in turn, until an empty one.
Source source_of(std::function<std::string()> next_part) {
  return [next_part = std::move(next_part), part = std::string(),
          taken = std::size_t{0}](std::span<char> buffer) mutable {
    if (taken == part.size()) std::tie(part, taken) = std::pair(next_part(), 0);
    const std::size_t count = part.copy(buffer.data(), buffer.size(), taken);
    taken += count;
    return count;
  };
}

struct Filter {
  int code;
  int (*support)(archive*);
};

std::optional<Filter> filter_for(std::string_view start) {
  if (start.starts_with("\x1f\x8b\x08")) return Filter{ARCHIVE_FILTER_GZIP, archive_read_support_filter_gzip};
  if (start.starts_with("\xfd"
                        "7zXZ\0"sv))
    return Filter{ARCHIVE_FILTER_XZ, archive_read_support_filter_xz};
  if (start.starts_with("BZh") && start.ends_with("1AY&SY"))
    return Filter{ARCHIVE_FILTER_BZIP2, archive_read_support_filter_bzip2};
  // The second is a frame that is to be skipped.
  if (start.starts_with("\x28\xb5\x2f\xfd") || start.find("\x2a\x4d\x18") == 1)
    return Filter{ARCHIVE_FILTER_ZSTD, archive_read_support_filter_zstd};
  return std::nullopt;
}

class Decompressor {
 public:
  Decompressor(Source source, Filter filter)
      : input_(std::move(source), "the archive", [filter](archive* input) {
          // A warning means that it would start a program for that.
          if (filter.support(input) != ARCHIVE_OK ||
              archive_read_append_filter(input, filter.code) != ARCHIVE_OK)
            fail(Errc::unsupported, "libarchive was built without gzip, zstd, xz or bzip2");
          archive_read_support_format_raw(input);
          archive_read_support_format_empty(input);
        }) {
    // What fails within its first part would pass for empty.
    if (archive_error_string(input_.get()) != nullptr) input_.expect(ARCHIVE_FATAL);
    archive_entry* whole = nullptr;
    has_ended_ = input_.expect(archive_read_next_header(input_.get(), &whole)) == ARCHIVE_EOF;
  }

  std::size_t read(std::span<char> buffer) {
    const std::int64_t count =
        has_ended_ ? 0 : input_.expect(archive_read_data(input_.get(), buffer.data(), buffer.size()));
    has_ended_ = count <= 0;
    return has_ended_ ? 0 : static_cast<std::size_t>(count);
  }

 private:
  tree::ArchiveInput input_;
  bool has_ended_ = false;
};

class ReadAhead {
 public:
  explicit ReadAhead(Source source)
      : thread_([this, source = std::move(source)](const std::stop_token& stop) { fill(source, stop); }) {}

  std::string take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !parts_.empty() || has_ended_; });
    if (parts_.empty() && failure_) std::rethrow_exception(failure_);
    if (parts_.empty()) return {};
    std::string part = std::move(parts_.front());
    parts_.pop_front();
    changed_.notify_all();
    return part;
  }

 private:
  void fill(const Source& source, const std::stop_token& stop) {
    std::exception_ptr failure;
    try {
      while (!stop.stop_requested()) {
        std::string part = read_up_to(source, kPart);
        if (part.empty()) break;
        std::unique_lock lock(mutex_);
        changed_.wait(lock, stop, [&] { return parts_.size() < kPartsAhead; });
        parts_.push_back(std::move(part));
        changed_.notify_all();
      }
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    failure_ = failure;
    has_ended_ = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::string> parts_;
  std::exception_ptr failure_;
  bool has_ended_ = false;
  std::jthread thread_;
};

}  // namespace

Source decompressed(Source source) {
  std::string start = read_up_to(source, kLongestMagic);
  const std::optional<Filter> filter = filter_for(start);
  Source whole = [source = std::move(source), start = std::move(start)](std::span<char> buffer) mutable {
    const std::size_t count = start.copy(buffer.data(), buffer.size());
    start.erase(0, count);
    return count > 0 ? count : source(buffer);
  };
  if (!filter) return whole;
  return [decompressor = std::make_shared<Decompressor>(std::move(whole), *filter)](std::span<char> buffer) {
    return decompressor->read(buffer);
  };
}

Source read_ahead(Source source) {
  return source_of([reader = std::make_shared<ReadAhead>(std::move(source))] { return reader->take(); });
}

}  // namespace cubby::image
