// The words of a Dockerfile: quotes, escapes and variables, much as a shell has them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace cubby::build {

using Variables = std::map<std::string, std::string>;

// What expanding has cost so far. One is shared by many words, since each could be just within a limit.
class Effort {
 public:
  // Throws once it is too much.
  void spend(std::uint64_t steps);

 private:
  std::uint64_t spent_ = 0;
};

// Splits at white space that is not quoted, escaped or within ${...}. The words keep their quotes.
std::vector<std::string> raw_words(std::string_view text, char escape);
// Drops the quotes and escapes, and puts in the variables' values.
std::string expand(std::string_view word, const Variables& variables, char escape, Effort& effort);
// The same for a here-document, where quotes mean nothing.
std::string expand_document(std::string_view text, const Variables& variables, Effort& effort);

}  // namespace cubby::build
