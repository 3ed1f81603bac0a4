// Reading JSON from a client, strictly: a wrong type or an unknown field is an error that names it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "base/units.hpp"

namespace cubby::api {

constexpr std::size_t kMaxJsonSize = 4_MiB;
constexpr std::size_t kMaxJsonDepth = 32;

// A value, and its place in the document for error messages.
class JsonInput {
 public:
  // An empty text is an empty object.
  static JsonInput parse(std::string_view text);

  // A member of this object; nothing if it is missing or null.
  std::optional<JsonInput> find(const std::string& key);
  JsonInput require(const std::string& key);
  // False if it is missing.
  bool flag(const std::string& key);
  // These three give an empty value, or the fallback, if it is missing.
  std::string text(const std::string& key, const std::string& fallback = "");
  std::vector<std::string> strings(const std::string& key);
  std::map<std::string, std::string> strings_by_name(const std::string& key);
  std::optional<std::uint64_t> count(const std::string& key, std::uint64_t max);
  // Throws if this object has a member that nobody asked for.
  void expect_no_more() const;

  // The same value, as a document of its own.
  JsonInput alone() const { return {value_, ""}; }
  const nlohmann::json& raw() const { return *value_; }
  bool is_boolean() const;
  bool boolean() const;
  std::uint64_t integer(std::uint64_t max) const;
  double number() const;
  std::string string() const;
  // A string, or {"base64": ...} for bytes that are not UTF-8.
  std::string bytes() const;
  // A number of bytes, or a string such as "512M".
  std::uint64_t size() const;
  std::vector<JsonInput> elements() const;
  std::vector<std::pair<std::string, JsonInput>> members() const;

 private:
  JsonInput(std::shared_ptr<const nlohmann::json> value, std::string place)
      : value_(std::move(value)), place_(std::move(place)) {}
  JsonInput child(const nlohmann::json& value, const std::string& key) const;
  void expect(bool holds, std::string_view kind) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string place_;
  std::set<std::string> asked_;
};

}  // namespace cubby::api
