#include "mock/bundle.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "document/json.hpp"
#include "mock/spec.hpp"

namespace cubby::mock {
namespace {

constexpr std::size_t kMaxFiles = 2000;
constexpr const char* kOthers = "x-bundled";

}  // namespace

Json parse_file(const std::string& path, const std::string& text) {
  try {
    return document::parse_json_or_yaml(text, std::min(2 * kMaxSpec, 1_MiB + (8 * text.size())));
  } catch (const document::SyntaxError& error) {
    fail(error.code(), "{}:{}:{}: {}", printable(path), error.place().line, error.place().column,
         error.what());
  }
}

std::optional<std::string> bundle(const std::string& path, const ReadFile& read) {
  std::vector<std::string> paths{std::filesystem::path(path).lexically_normal()};
  Json whole;
  Json others = Json::array();
  bool is_complete = true;
  std::size_t size = 0;
  for (std::size_t number = 0; number < paths.size(); ++number) {
    const std::optional<std::string> text = read(paths[number]);
    is_complete &= text.has_value();
    if (!text) continue;
    Json file = parse_file(paths[number], *text);
    for_each_reference(file, [&](Json& holder, bool is_in_example) {
      const auto [name, pointer] = cut(text_of(holder["$ref"]), '#');
      if (is_in_example || (name.empty() && number == 0)) return;
      if (name.find("://") != std::string_view::npos) {
        fail(Errc::unsupported, "{}: {} is not fetched; save it beside the file, and refer to that",
             printable(paths[number]), in_quotes(name));
      }
      std::filesystem::path target = paths[number];
      if (!name.empty()) target.replace_filename(percent_decode(name).value_or(std::string(name)));
      const std::string wanted = target.lexically_normal();
      const auto index = static_cast<std::size_t>(std::ranges::find(paths, wanted) - paths.begin());
      if (index == paths.size()) paths.push_back(wanted);
      if (paths.size() > kMaxFiles)
        fail(Errc::too_large, "{}: it refers to more than {} files", printable(path), kMaxFiles);
      holder["$ref"] =
          index == 0 ? fmt::format("#{}", pointer) : fmt::format("#/{}/{}{}", kOthers, index - 1, pointer);
    });
    size += number == 0 ? text->size() : to_text(file).size();
    if (size > kMaxSpec) fail(Errc::too_large, "{}: it is over {}", printable(path), format_size(kMaxSpec));
    (number == 0 ? whole : others.emplace_back()) = std::move(file);
  }
  if (!is_complete) return std::nullopt;
  if (whole.is_object() && !others.empty()) whole[kOthers] = std::move(others);
  return to_text(whole);
}

}  // namespace cubby::mock
