// The well-known formats of strings.
#pragma once

#include "mock/patterns.hpp"

namespace cubby::mock {

// True of a format that is not known.
bool has_format(const Patterns& patterns, std::string_view format, std::string_view text);

// One of that format, or else one that suits a field of that name.
std::string sample_text(std::string_view format, std::string_view name, Dice& dice);

}  // namespace cubby::mock
