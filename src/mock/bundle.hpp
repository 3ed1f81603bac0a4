// Makes one JSON text of an OpenAPI file and the files that its references name.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/units.hpp"
#include "mock/values.hpp"

namespace cubby::mock {

constexpr std::size_t kMaxSpec = 32_MiB;

// JSON or YAML. An error names the file, the line and the column.
Json parse_file(const std::string& path, const std::string& text);

// Nothing if the file is not at hand yet. It throws if there is none.
using ReadFile = std::function<std::optional<std::string>(const std::string& path)>;

// Nothing if a file is not at hand; all that are known to be needed have then been asked for.
std::optional<std::string> bundle(const std::string& path, const ReadFile& read);

}  // namespace cubby::mock
