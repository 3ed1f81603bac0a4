#include "build/dockerfile/words.hpp"

#include <fnmatch.h>

#include <cctype>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace cubby::build {
namespace {

constexpr std::size_t kMaxExpansion = 1_MiB;
constexpr std::size_t kMaxNesting = 16;
// Matching is cubic in it at worst.
constexpr std::size_t kMaxMatched = 1_KiB;
constexpr std::uint64_t kMaxEffort = 64_MiB;

bool is_in_name(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '_';
}

// NOLINTBEGIN(misc-no-recursion): kMaxNesting bounds it
class Expander {
 public:
  Expander(std::string_view text, const Variables& variables, char escape, bool has_quotes, Effort& effort)
      : rest_(text), variables_(variables), escape_(escape), has_quotes_(has_quotes), effort_(effort) {}

  // Stops in front of one of `stops`, or at the end.
  std::string read_until(std::string_view stops) {
    std::string result;
    while (!rest_.empty() && stops.find(rest_[0]) == std::string_view::npos) {
      const char byte = take();
      if (byte == '$') {
        append(result, read_variable());
      } else if (has_quotes_ && (byte == '\'' || byte == '"')) {
        append(result, read_quoted(byte));
      } else if (byte == escape_ && !rest_.empty() &&
                 (has_quotes_ || rest_[0] == '$' || rest_[0] == escape_)) {
        result += take();
      } else {
        result += byte;
      }
    }
    return result;
  }

 private:
  static void append(std::string& result, const std::string& more) {
    if (result.append(more).size() > kMaxExpansion)
      fail(Errc::too_large, "a word expands to more than {}", format_size(kMaxExpansion));
  }

  bool matches(const std::string& pattern, const std::string& text) {
    effort_.spend(pattern.size() > kMaxMatched ? kMaxEffort : (pattern.size() + 1) * (text.size() + 1) + 16);
    return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
  }

  char take() { return std::exchange(rest_, rest_.substr(1))[0]; }

  bool take_if(char wanted) {
    if (!rest_.starts_with(wanted)) return false;
    take();
    return true;
  }

  std::string read_quoted(char quote) {
    std::string result;
    while (!take_if(quote)) {
      if (rest_.empty()) fail(Errc::invalid_argument, "a {} is not closed", quote);
      const char byte = take();
      if (quote == '"' && byte == '$') {
        append(result, read_variable());
      } else {
        const bool escapes = quote == '"' && byte == escape_ &&
                             (rest_.starts_with('"') || rest_.starts_with('$') || rest_.starts_with(escape_));
        result += escapes ? take() : byte;
      }
    }
    return result;
  }

  std::string read_variable() {
    const bool has_braces = take_if('{');
    std::string name;
    while (!rest_.empty() && is_in_name(rest_[0])) name += take();
    if (name.empty() && !has_braces) return "$";
    const auto found = variables_.find(name);
    const std::string* value = found == variables_.end() ? nullptr : &found->second;
    effort_.spend(value != nullptr ? value->size() : 0);
    if (!has_braces || (!name.empty() && take_if('}'))) return value != nullptr ? *value : "";
    if (name.empty() || rest_.empty()) fail(Errc::invalid_argument, "a ${{ has no name, or no }}");
    if (++depth_ > kMaxNesting) fail(Errc::too_large, "${{...}} is nested more than {} deep", kMaxNesting);
    std::string result = rest_[0] == '#' || rest_[0] == '%' || rest_[0] == '/'
                             ? edit(value != nullptr ? *value : "")
                             : choose(name, value);
    if (!take_if('}')) fail(Errc::invalid_argument, "${{{} has no }}", name);
    --depth_;
    return result;
  }

  std::string choose(const std::string& name, const std::string* value) {
    const bool is_set = take_if(':') ? value != nullptr && !value->empty() : value != nullptr;
    const char kind = rest_.empty() ? '}' : take();
    const std::string word = read_until("}");
    if (kind == '+') return is_set ? word : "";
    if (kind != '-' && kind != '?')
      fail(Errc::invalid_argument, "${{{}...}} takes one of :- :+ :? - + ? # ## % %% / and //", name);
    if (!is_set && kind == '?')
      fail(Errc::invalid_argument, "{}: {}", name, word.empty() ? "it is not set" : printable(word));
    return is_set ? *value : word;
  }

  std::string edit(const std::string& value) {
    const char kind = take();
    const bool is_greedy = take_if(kind);
    const std::string pattern = read_until(kind == '/' ? "/}" : "}");
    if (kind == '/') return replace(value, pattern, take_if('/') ? read_until("}") : "", is_greedy);
    for (std::size_t step = 0; step <= value.size(); ++step) {
      const std::size_t length = is_greedy ? value.size() - step : step;
      if (kind == '#' && matches(pattern, value.substr(0, length))) return value.substr(length);
      if (kind == '%' && matches(pattern, value.substr(value.size() - length)))
        return value.substr(0, value.size() - length);
    }
    return value;
  }

  std::string replace(const std::string& value, const std::string& pattern, const std::string& with,
                      bool everywhere) {
    std::string result;
    for (std::size_t at = 0; at < value.size();) {
      std::size_t length = value.size() - at;
      while (length > 0 && !matches(pattern, value.substr(at, length))) --length;
      append(result, length > 0 ? with : value.substr(at, 1));
      at += std::max<std::size_t>(length, 1);
      if (length > 0 && !everywhere) return result + value.substr(at);
    }
    return result;
  }

  std::string_view rest_;
  const Variables& variables_;
  char escape_;
  bool has_quotes_;
  Effort& effort_;
  std::size_t depth_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

void Effort::spend(std::uint64_t steps) {
  spent_ += steps;
  if (spent_ >= kMaxEffort) fail(Errc::too_large, "expanding its variables takes too long");
}

std::vector<std::string> raw_words(std::string_view text, char escape) {
  std::vector<std::string> all(1);
  char quote = 0;
  std::size_t braces = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (quote == 0 && braces == 0 && std::isspace(static_cast<unsigned char>(byte)) != 0) {
      if (!all.back().empty()) all.emplace_back();
      continue;
    }
    all.back() += byte;
    if (byte == escape && quote != '\'' && at + 1 < text.size()) {
      all.back() += text[++at];
    } else if (byte == quote) {
      quote = 0;
    } else if (quote == 0 && (byte == '"' || byte == '\'')) {
      quote = byte;
    } else if (quote == 0 && text.substr(at).starts_with("${")) {
      ++braces;
    } else if (quote == 0 && byte == '}' && braces > 0) {
      --braces;
    }
  }
  if (all.back().empty()) all.pop_back();
  return all;
}

std::string expand(std::string_view word, const Variables& variables, char escape, Effort& effort) {
  return Expander(word, variables, escape, /*has_quotes=*/true, effort).read_until("");
}

std::string expand_document(std::string_view text, const Variables& variables, Effort& effort) {
  return Expander(text, variables, '\\', /*has_quotes=*/false, effort).read_until("");
}

}  // namespace cubby::build
