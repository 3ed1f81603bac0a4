// The kept output of one job: its beginning and its end, in up to three files.
//
// PREFIX.head fills first. Then PREFIX.tail fills, again and again, and each time is renamed to PREFIX.older.
// A file is a series of records: offset (8 bytes), stream (1), length (4), data. Numbers are little-endian.
// Offsets show a reader what was dropped, and let a new daemon skip what the last one had already written.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/units.hpp"
#include "wire/output_buffer.hpp"

namespace cubby::store {

// The head and the end that is kept are each at least this long, counting 13 bytes for each record.
constexpr std::uint64_t kLogPartSize = 4_MiB;

// Every call blocks. A log's writer and the constructors of its readers must not run at the same time.
class OutputLogWriter {
 public:
  // Continues the log if it exists. No file is made until there is output.
  OutputLogWriter(int dir, std::string prefix, std::uint64_t part_size = kLogPartSize);

  void append(const std::vector<wire::Chunk>& chunks);
  // The offset after the last byte written.
  std::uint64_t end() const { return end_; }
  std::uint64_t disk_size() const;

 private:
  void open_next_part();

  int dir_;
  std::string prefix_;
  std::uint64_t part_size_;
  Fd part_;
  std::uint64_t part_bytes_ = 0;
  unsigned parts_ = 0;
  std::uint64_t end_ = 0;
};

class OutputLogReader {
 public:
  OutputLogReader(int dir, const std::string& prefix);

  // The next chunks that end after `offset`, in order; none at the end of the log. They may begin before it,
  // or, where output was dropped, after it.
  std::vector<wire::Chunk> read(std::uint64_t offset);

 private:
  std::deque<Fd> parts_;
  std::uint64_t position_ = 0;
};

// A service's log also has the times at which its output came, in PREFIX.times and PREFIX.times-older: pairs
// of an offset and milliseconds since 1970, 8 bytes each. Old ones are dropped, as old output is.
void add_output_time(int dir, const std::string& prefix, std::uint64_t offset, WallTime time);
std::map<std::uint64_t, WallTime> output_times(int dir, const std::string& prefix);

// Replaces one log with a copy of another.
void copy_output_log(int from_dir, const std::string& from, int to_dir, const std::string& to);
void remove_output_log(int dir, const std::string& prefix);

}  // namespace cubby::store
