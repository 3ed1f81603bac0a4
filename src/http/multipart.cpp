#include "http/multipart.hpp"

#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace cubby::http {
namespace {

constexpr std::size_t kMaxBoundary = 200;
constexpr std::size_t kMaxPartHead = 16_KiB;

std::string take_value(std::string_view& text) {
  std::string value;
  if (!text.starts_with('"')) {
    value = trim(cut(text, ';').first);
  } else {
    for (text.remove_prefix(1); !text.empty() && text[0] != '"'; text.remove_prefix(1)) {
      if (text.starts_with("\\\"") || text.starts_with("\\\\")) text.remove_prefix(1);
      value += text[0];
    }
  }
  text = cut(text, ';').second;
  return value;
}

// Of a header such as `form-data; name="file"`.
std::map<std::string, std::string> parameters_of(std::string_view header) {
  std::map<std::string, std::string> parameters;
  for (std::string_view rest = cut(header, ';').second; !rest.empty();) {
    const auto [name, after] = cut(rest, '=');
    rest = trim(after);
    parameters[to_lower(trim(name))] = take_value(rest);
  }
  return parameters;
}

// HTML's rule for a file's name escapes these three, and no percent sign.
std::string unescaped(std::string name) {
  for (const auto& [code, letter] : {std::pair{"%22", '"'}, {"%0D", '\r'}, {"%0A", '\n'}}) {
    for (std::size_t at = name.find(code); at != std::string::npos; at = name.find(code, at))
      name.replace(at, 3, 1, letter);
  }
  return name;
}

}  // namespace

Multipart::Multipart(std::string_view content_type) {
  const std::string boundary = parameters_of(content_type)["boundary"];
  if (boundary.empty() || boundary.size() > kMaxBoundary)
    fail(Errc::invalid_argument, "the form's Content-Type needs a boundary of 1 to {} bytes", kMaxBoundary);
  delimiter_ = "\r\n--" + boundary;
}

std::optional<Multipart::Event> Multipart::next() {
  const std::size_t found = input_.find(delimiter_);
  const std::size_t safe =
      found != std::string::npos ? found : input_.size() - std::min(input_.size(), delimiter_.size());
  std::string data = input_.substr(0, safe);
  input_.erase(0, safe);
  if (is_in_part_ && !data.empty()) return Event{.text = std::move(data)};
  return found == std::string::npos ? std::nullopt : after_boundary();
}

std::optional<Multipart::Event> Multipart::after_boundary() {
  const std::string_view rest = std::string_view(input_).substr(delimiter_.size());
  if (rest.starts_with("--")) return Event{.kind = Event::Kind::end};
  const std::size_t end = rest.find("\r\n\r\n");
  if (std::min(end, rest.size()) > kMaxPartHead)
    fail(Errc::too_large, "a part of the form has over {} of headers", format_size(kMaxPartHead));
  if (end == std::string_view::npos) return std::nullopt;

  Event part{.kind = Event::Kind::part};
  for (const std::string_view line : split(rest.substr(0, end), '\n')) {
    const auto [name, value] = cut(line, ':');
    if (to_lower(name) != "content-disposition") continue;
    auto parameters = parameters_of(trim(value));
    part.text = parameters["name"];
    part.file_name = unescaped(parameters["filename"]);
  }
  input_.erase(0, delimiter_.size() + end + 4);
  is_in_part_ = true;
  return part;
}

}  // namespace cubby::http
