#include "base/text.hpp"

#include <algorithm>
#include <cctype>
#include <cstdint>

#include <fmt/core.h>

namespace cubby {
namespace {

std::string from_utf16(std::string_view bytes, bool is_big_endian) {
  const auto unit = [&](std::size_t at) -> std::uint32_t {
    const auto byte = [&](bool second) { return static_cast<std::uint8_t>(bytes[at + (second ? 1 : 0)]); };
    return static_cast<std::uint32_t>(byte(!is_big_endian) << 8U) | byte(is_big_endian);
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    std::uint32_t code = unit(at);
    if (code >> 10U == 0x36 && at + 3 < bytes.size())
      code = 0x10000 + ((code & 0x3FFU) << 10U) + (unit(at += 2) & 0x3FFU);
    // For each length: the first code that needs more, and the marks of its first byte.
    unsigned more = 0;
    for (const auto& [limit, marks] :
         {std::pair{0x80U, 0U}, {0x800U, 0xC0U}, {0x10000U, 0xE0U}, {~0U, 0xF0U}}) {
      if (code < limit) {
        text += static_cast<char>(marks | code >> (6 * more));
        break;
      }
      ++more;
    }
    while (more-- > 0) text += static_cast<char>(0x80U | (code >> (6 * more) & 0x3FU));
  }
  return text;
}

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

unsigned byte_at(std::string_view text, std::size_t index) {
  return static_cast<unsigned char>(text[index]);
}

bool is_alnum_or(char c, std::string_view others) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || others.find(c) != std::string_view::npos;
}

// The length of the UTF-8 character that starts `text`, or 0 if it is not a valid one.
std::size_t character_size(std::string_view text) {
  const unsigned lead = byte_at(text, 0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t size = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (text.size() < size) return 0;
  std::uint32_t point = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i) {
    if ((byte_at(text, i) & 0xC0U) != 0x80) return 0;
    point = point << 6U | (byte_at(text, i) & 0x3FU);
  }
  const bool overlong = (size == 3 && point < 0x800) || (size == 4 && point < 0x10000);
  const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
  return overlong || surrogate || point > 0x10FFFF ? 0 : size;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> parts;
  while (!(text = trim(text)).empty()) {
    parts.push_back(text.substr(0, text.find_first_of(kSpace)));
    text.remove_prefix(parts.back().size());
  }
  return parts;
}

std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator) {
  const std::size_t at = text.find(separator);
  if (at == std::string_view::npos) return {text, {}};
  return {text.substr(0, at), text.substr(at + 1)};
}

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string result;
  for (const std::string& part : parts) result.append(&part == parts.data() ? "" : separator).append(part);
  return result;
}

std::string to_lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::string_view without_bom(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

std::string plain_text(std::string_view saved) {
  const bool is_utf16 = saved.starts_with("\xFF\xFE") || saved.starts_with("\xFE\xFF");
  std::string text =
      is_utf16 ? from_utf16(saved.substr(2), saved[0] == '\xFE') : std::string(without_bom(saved));
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at];
  }
  text.resize(kept);
  return text;
}

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t size = character_size(text);
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const unsigned lead = byte_at(text, 0);
    const std::size_t size = character_size(text);
    const bool c1_control = size == 2 && lead == 0xC2 && byte_at(text, 1) < 0xA0;
    if (size != 0 && lead >= 0x20 && lead != 0x7F && !c1_control) {
      result += text.substr(0, size);
      text.remove_prefix(size);
    } else {
      result += lead == '\n' ? "\\n" : fmt::format("\\x{:02x}", lead);
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 120;
  return fmt::format("'{}{}'", printable(text.substr(0, kLongest)), text.size() > kLongest ? "..." : "");
}

std::string shell_join(const std::vector<std::string>& argv) {
  std::vector<std::string> parts;
  for (const std::string& arg : argv) {
    if (!arg.empty() && std::ranges::all_of(arg, [](char c) { return is_alnum_or(c, "_-+=/.,:@%"); })) {
      parts.push_back(arg);
      continue;
    }
    std::string& part = parts.emplace_back("'");
    for (const char c : arg) part += c == '\'' ? std::string_view(R"('\'')") : std::string_view(&c, 1);
    part += '\'';
  }
  return join(parts, " ");
}

std::string base64_encode(std::string_view data) {
  std::string text;
  for (; !data.empty(); data.remove_prefix(std::min<std::size_t>(3, data.size()))) {
    std::uint32_t group = 0;
    for (std::size_t i = 0; i < 3; ++i) group = group << 8U | (i < data.size() ? byte_at(data, i) : 0);
    for (std::size_t i = 0; i < 4; ++i) text += i <= data.size() ? kBase64[group >> (18 - 6 * i) & 63U] : '=';
  }
  return text;
}

std::optional<std::string> base64_decode(std::string_view text) {
  while (text.ends_with('=')) text.remove_suffix(1);
  if (text.size() % 4 == 1) return std::nullopt;
  std::string data;
  std::uint32_t pending = 0;
  unsigned bits = 0;
  for (const char c : text) {
    const std::size_t value = kBase64.find(c);
    if (value == std::string_view::npos) return std::nullopt;
    pending = pending << 6U | static_cast<std::uint32_t>(value);
    bits += 6;
    if (bits >= 8) {
      bits -= 8;
      data += static_cast<char>(pending >> bits & 0xFFU);
    }
  }
  return data;
}

std::string percent_encode(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (is_alnum_or(c, "-._~")) {
      result += c;
    } else {
      result += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return result;
}

std::optional<std::string> percent_decode(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      result += text[i];
      continue;
    }
    const auto value = parse_number<unsigned char>(text.substr(i + 1, 2), 16);
    if (!value || text.size() - i < 3) return std::nullopt;
    result += static_cast<char>(*value);
    i += 2;
  }
  return result;
}

}  // namespace cubby
