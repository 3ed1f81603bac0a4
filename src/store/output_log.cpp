#include "store/output_log.hpp"

#include <unistd.h>

#include <array>
#include <tuple>

#include "base/error.hpp"
#include "base/fs.hpp"

namespace cubby::store {
namespace {

constexpr std::size_t kRecordHeader = 13;
// Larger than any record.
constexpr std::size_t kReadSize = 512_KiB;
constexpr std::array<const char*, 3> kParts{".head", ".older", ".tail"};
constexpr std::array<const char*, 2> kTimes{".times-older", ".times"};
constexpr std::uint64_t kTimesSize = 512_KiB;

void put_little_endian(std::string& out, std::uint64_t value, unsigned size) {
  for (unsigned i = 0; i < size; ++i) out.push_back(static_cast<char>(value >> (8 * i)));
}

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; const char byte : bytes) {
    value |= std::uint64_t{static_cast<std::uint8_t>(byte)} << shift;
    shift += 8;
  }
  return value;
}

// The whole records at `position`, which moves past them. A torn record, or the zeros of a power cut, is the
// end.
std::vector<wire::Chunk> read_records(int file, std::uint64_t& position) {
  const auto size = static_cast<std::uint64_t>(stat_fd(file).st_size);
  std::string buffer(std::min<std::uint64_t>(kReadSize, size - std::min(size, position)), '\0');
  const ssize_t count =
      check(::pread(file, buffer.data(), buffer.size(), static_cast<off_t>(position)), "read a job's output");
  std::vector<wire::Chunk> chunks;
  for (std::string_view rest(buffer.data(), static_cast<std::size_t>(count)); rest.size() > kRecordHeader;) {
    const auto stream = static_cast<wire::StreamId>(rest[8]);
    const std::uint64_t length = little_endian(rest.substr(9, 4));
    const bool is_stream = stream == wire::StreamId::out || stream == wire::StreamId::err;
    if (!is_stream || length == 0 || length > rest.size() - kRecordHeader) break;
    chunks.push_back({.offset = little_endian(rest.substr(0, 8)),
                      .stream = stream,
                      .data = std::string(rest.substr(kRecordHeader, length))});
    rest.remove_prefix(kRecordHeader + length);
    position += kRecordHeader + length;
  }
  return chunks;
}

}  // namespace

OutputLogWriter::OutputLogWriter(int dir, std::string prefix, std::uint64_t part_size)
    : dir_(dir), prefix_(std::move(prefix)), part_size_(part_size) {
  for (const char* suffix : kParts) {
    Fd part = open_if_exists(dir_, prefix_ + suffix, O_RDWR | O_APPEND);
    if (!part && parts_ == 0) return;
    if (!part) continue;
    ++parts_;
    part_ = std::move(part);
    part_bytes_ = 0;
    for (auto chunks = read_records(part_.get(), part_bytes_); !chunks.empty();
         chunks = read_records(part_.get(), part_bytes_)) {
      end_ = chunks.back().end();
    }
    check(::ftruncate(part_.get(), static_cast<off_t>(part_bytes_)), "repair {}", prefix_);
  }
}

void OutputLogWriter::open_next_part() {
  const std::string name = prefix_ + (parts_ == 0 ? kParts[0] : kParts[2]);
  if (parts_ == 0) make_dirs(dir_, dir_name(prefix_), 0700);
  // The older part is removed first because ext4 flushes a file that is renamed over another.
  if (parts_ > 1 && exists(dir_, name)) {
    ::unlinkat(dir_, (prefix_ + kParts[1]).c_str(), 0);
    check(::renameat(dir_, name.c_str(), dir_, (prefix_ + kParts[1]).c_str()), "rotate {}", name);
  }
  part_ = open_at(dir_, name, O_WRONLY | O_CREAT | O_APPEND, 0600);
  part_bytes_ = 0;
  parts_ = std::min(parts_ + 1, 3U);
}

void OutputLogWriter::append(const std::vector<wire::Chunk>& chunks) {
  std::string records;
  std::uint64_t end = end_;
  for (const wire::Chunk& chunk : chunks) {
    if (chunk.end() <= end) continue;
    const std::uint64_t offset = std::max(chunk.offset, end);
    end = chunk.end();
    put_little_endian(records, offset, 8);
    records.push_back(static_cast<char>(chunk.stream));
    put_little_endian(records, end - offset, 4);
    records.append(chunk.data, offset - chunk.offset);
  }
  if (records.empty()) return;
  if (!part_ || part_bytes_ >= part_size_) open_next_part();
  try {
    write_all(part_.get(), records, "a job's output");
  } catch (const Error&) {
    std::ignore = ::ftruncate(part_.get(), static_cast<off_t>(part_bytes_));
    throw;
  }
  part_bytes_ += records.size();
  end_ = end;
}

std::uint64_t OutputLogWriter::disk_size() const {
  constexpr std::uint64_t kBlock = 4_KiB;
  return parts_ == 0 ? 0 : (parts_ - 1) * part_size_ + (part_bytes_ / kBlock + 1) * kBlock;
}

OutputLogReader::OutputLogReader(int dir, const std::string& prefix) {
  for (const char* suffix : kParts) {
    if (Fd part = open_if_exists(dir, prefix + suffix, O_RDONLY)) parts_.push_back(std::move(part));
  }
}

std::vector<wire::Chunk> OutputLogReader::read(std::uint64_t offset) {
  while (!parts_.empty()) {
    std::vector<wire::Chunk> chunks = read_records(parts_.front().get(), position_);
    if (chunks.empty()) {
      parts_.pop_front();
      position_ = 0;
    }
    std::erase_if(chunks, [&](const wire::Chunk& chunk) { return chunk.end() <= offset; });
    if (!chunks.empty()) return chunks;
  }
  return {};
}

void add_output_time(int dir, const std::string& prefix, std::uint64_t offset, WallTime time) {
  const std::string name = prefix + kTimes[1];
  const Fd file = open_at(dir, name, O_WRONLY | O_CREAT | O_APPEND, 0600);
  std::string record;
  put_little_endian(record, offset, 8);
  put_little_endian(record, to_epoch_ms(time), 8);
  write_all(file.get(), record, "the time of a job's output");
  if (static_cast<std::uint64_t>(stat_fd(file.get()).st_size) >= kTimesSize)
    check(::renameat(dir, name.c_str(), dir, (prefix + kTimes[0]).c_str()), "rotate {}", name);
}

std::map<std::uint64_t, WallTime> output_times(int dir, const std::string& prefix) {
  std::map<std::uint64_t, WallTime> times;
  for (const char* suffix : kTimes) {
    const std::string records = read_file_if_exists(dir, prefix + suffix).value_or("");
    for (std::string_view rest = records; rest.size() >= 16; rest.remove_prefix(16)) {
      const auto since =
          std::min(little_endian(rest.substr(8, 8)), 2 * static_cast<std::uint64_t>(kMaxDuration.count()));
      times.emplace(little_endian(rest.substr(0, 8)), Millis(since));
    }
  }
  return times;
}

void copy_output_log(int from_dir, const std::string& from, int to_dir, const std::string& to) {
  remove_output_log(to_dir, to);
  for (const char* part : kParts) {
    if (const auto contents = read_file_if_exists(from_dir, from + part)) {
      make_dir(to_dir, dir_name(to), 0700);
      write_file(to_dir, to + part, *contents, 0600);
    }
  }
}

void remove_output_log(int dir, const std::string& prefix) {
  for (const char* suffix : kParts) ::unlinkat(dir, (prefix + suffix).c_str(), 0);
  for (const char* suffix : kTimes) ::unlinkat(dir, (prefix + suffix).c_str(), 0);
}

}  // namespace cubby::store
