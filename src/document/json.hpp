// JSON values from text that may be hostile.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "document/yaml.hpp"

namespace cubby::document {

// It looks before anything is parsed, so that nothing deep is ever built.
bool nests_deeper(std::string_view text, std::size_t levels);

// These throw a SyntaxError.
nlohmann::json parse_json(std::string_view text);
nlohmann::json parse_json_or_yaml(std::string_view text, std::size_t max_weight);

// By YAML 1.2's core schema, so `no` and `2024-01-01` are strings. Of keys that repeat, the last counts.
nlohmann::json to_json(const Node& node);

}  // namespace cubby::document
