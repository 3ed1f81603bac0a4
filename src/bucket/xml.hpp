// What S3 and STS answer.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"

namespace cubby::bucket {

struct Listed {
  std::string key;
  std::string tag;    // its ETag
  WallTime modified;  // rounded down to its second
  std::uint64_t size = 0;
};

struct Page {
  std::vector<Listed> objects;
  std::string next;  // the token for the rest, if there is any
};

// Throws unless it is a listing.
Page read_page(std::string_view xml);
// Of the first element that has this name, at any depth. Empty if there is none, or if that is no XML.
std::string text_of(std::string_view xml, const char* element);
// As AWS writes one: 2026-01-31T12:00:00.000Z.
std::optional<WallTime> parse_time(const std::string& text);

}  // namespace cubby::bucket
