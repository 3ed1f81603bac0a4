// Reads a multipart/form-data body as it arrives. It holds little more than what it was last given.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cubby::http {

class Multipart {
 public:
  struct Event {
    enum class Kind : std::uint8_t { part, data, end };
    Kind kind = Kind::data;
    std::string text;  // a part's name, or some of its data
    std::string file_name;
  };

  // Throws unless that Content-Type has a boundary.
  explicit Multipart(std::string_view content_type);

  void feed(std::string_view bytes) { input_.append(bytes); }
  // Nothing if it needs more. Throws on anything malformed.
  std::optional<Event> next();

 private:
  std::optional<Event> after_boundary();

  std::string delimiter_;
  std::string input_ = "\r\n";
  bool is_in_part_ = false;
};

}  // namespace cubby::http
