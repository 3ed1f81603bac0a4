#include "bucket/xml.hpp"

#include <ctime>
#include <pugixml.hpp>

#include "base/error.hpp"

namespace cubby::bucket {

Page read_page(std::string_view xml) {
  pugi::xml_document document;
  const bool is_xml =
      document.load_buffer(xml.data(), xml.size());  // NOLINT(bugprone-suspicious-stringview-data-usage)
  const pugi::xml_node listing = document.child("ListBucketResult");
  if (!is_xml || listing.empty()) fail(Errc::unavailable, "the answer to a listing is not S3's");
  Page page;
  for (const pugi::xml_node object : listing.children("Contents")) {
    page.objects.push_back({.key = object.child_value("Key"),
                            .tag = object.child_value("ETag"),
                            .modified = parse_time(object.child_value("LastModified")).value_or(wall_now()),
                            .size = object.child("Size").text().as_ullong()});
  }
  if (!listing.child("IsTruncated").text().as_bool()) return page;
  page.next = listing.child_value("NextContinuationToken");
  // Whoever collects must never take a part for the whole.
  if (page.next.empty()) fail(Errc::unsupported, "a listing was cut short, with no token for the rest");
  return page;
}

std::string text_of(std::string_view xml, const char* element) {
  pugi::xml_document document;
  document.load_buffer(xml.data(), xml.size());  // NOLINT(bugprone-suspicious-stringview-data-usage)
  return document
      .find_node([&](const pugi::xml_node node) { return std::string_view(node.name()) == element; })
      .child_value();
}

std::optional<WallTime> parse_time(const std::string& text) {
  std::tm parts{};
  if (::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) return std::nullopt;
  return WallTime(std::chrono::seconds(::timegm(&parts)));
}

}  // namespace cubby::bucket
