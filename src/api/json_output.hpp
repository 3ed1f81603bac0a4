// What the views share.
#pragma once

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "snapshot/diff.hpp"

namespace cubby::api {

using Json = nlohmann::ordered_json;

inline std::string line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json or_null(const auto& value) {
  return value ? Json(*value) : Json();
}

inline Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

inline Json port_or_null(std::uint16_t port) {
  return port == 0 ? Json() : Json(port);
}

// JSON holds only UTF-8. Other bytes are replaced in the field itself, and given exactly beside it.
inline void put_bytes(Json& object, const std::string& key, const std::string& bytes) {
  object[key] = bytes;
  if (!is_utf8(bytes)) object[key + "_base64"] = base64_encode(bytes);
}

void put_changes(Json& object, const std::optional<snapshot::ChangeList>& changes);

}  // namespace cubby::api
