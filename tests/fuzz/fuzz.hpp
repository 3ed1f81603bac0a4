#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "../source_of.hpp"
#include "base/error.hpp"

namespace cubby {

// Each target defines this.
void fuzz(std::string_view input);

// An Error is a parser's proper answer to bad input. Anything else that it throws is a finding.
void refusal_is_fine(auto step) {
  try {
    step();
  } catch (const Error&) {
    return;
  }
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

// A tar header whose checksum is wrong would end every mutation at the first step.
inline void mend_checksums(std::string& archive) {
  for (std::size_t at = 0; at + 512 <= archive.size(); at += 512) {
    if (archive.compare(at + 257, 5, "ustar") != 0) continue;
    archive.replace(at + 148, 8, 8, ' ');
    unsigned sum = 0;
    for (const char byte : std::string_view(archive).substr(at, 512)) sum += static_cast<unsigned char>(byte);
    archive.replace(at + 148, 7, fmt::format("{:06o}", sum) + '\0');
  }
}

}  // namespace cubby

// libFuzzer's entry. Each target includes this header once.
// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  cubby::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
