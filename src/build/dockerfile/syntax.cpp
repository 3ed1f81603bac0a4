#include "build/dockerfile/syntax.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "build/dockerfile/words.hpp"
#include "image/documents.hpp"

namespace cubby::build {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t kMaxInstructions = 2000;
constexpr std::size_t kMaxFlags = 64;
constexpr std::size_t kMaxDocuments = 64;
constexpr std::string_view kSpace = " \t";

// With the flags that each takes.
const std::map<std::string, Names>& keywords() {
  static const std::map<std::string, Names> all{
      {"ADD", {"checksum", "chmod", "chown", "link"}},
      {"ARG", {}},
      {"CMD", {}},
      {"COPY", {"chmod", "chown", "from", "link"}},
      {"ENTRYPOINT", {}},
      {"ENV", {}},
      {"EXPOSE", {}},
      {"FROM", {"platform"}},
      {"HEALTHCHECK", {"interval", "retries", "start-interval", "start-period", "timeout"}},
      {"LABEL", {}},
      {"RUN", {"mount", "network"}},
      {"SHELL", {}},
      {"USER", {}},
      {"VOLUME", {}},
      {"WORKDIR", {}}};
  return all;
}

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(kSpace));
  text = trim(text.substr(word.size()));
  return word;
}

// Outside quotes and arithmetic, at the start of a word.
std::vector<HereDocument> find_markers(std::string_view text) {
  std::vector<HereDocument> documents;
  const Names all = raw_words(text, '\\');
  bool is_arithmetic = false;
  for (auto word = all.begin(); word != all.end(); ++word) {
    is_arithmetic =
        (is_arithmetic || word->find("$((") != std::string::npos) && word->find("))") == std::string::npos;
    const std::size_t at = word->find_first_not_of("0123456789");
    if (is_arithmetic || at == std::string::npos || word->compare(at, 2, "<<") != 0) continue;
    std::string marker = word->substr(at);
    if ((marker == "<<" || marker == "<<-") && word + 1 != all.end()) marker += *++word;
    const std::string name = marker.substr(marker.starts_with("<<-") ? 3 : 2);
    if (name.empty() || name.find('<') != std::string::npos) continue;
    HereDocument document{
        .marker = marker, .name = name, .expands = name.find_first_of("'\"\\") == std::string::npos};
    std::erase_if(document.name, [](char byte) { return byte == '\'' || byte == '"' || byte == '\\'; });
    documents.push_back(std::move(document));
    if (documents.size() > kMaxDocuments)
      fail(Errc::too_large, "it has more than {} here-documents", kMaxDocuments);
  }
  return documents;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : lines_(split(text, '\n')) {}

  Dockerfile run() {
    try {
      while (next_ < lines_.size() && read_directive(trim(lines_[next_]))) ++next_;
      while (skip_comments()) file_.instructions.push_back(read_instruction());
    } catch (const Error& error) {
      fail(error.code(), "line {}: {}", line_, error.what());
    }
    return std::move(file_);
  }

 private:
  bool read_directive(std::string_view line) {
    line_ = next_ + 1;
    if (!line.starts_with('#') || line.find('=') == std::string_view::npos) return false;
    const std::string name = to_lower(trim(cut(line.substr(1), '=').first));
    const std::string_view value = trim(cut(line, '=').second);
    if (name == "escape") {
      if (value != "\\" && value != "`") fail(Errc::invalid_argument, "the escape character must be \\ or `");
      file_.escape = value[0];
    }
    if (name == "syntax" && value.find("docker/dockerfile") == std::string_view::npos)
      fail(Errc::unsupported, "the syntax {} is not supported; only docker/dockerfile is", in_quotes(value));
    return name == "escape" || name == "syntax" || name == "check";
  }

  // False at the end of the file.
  bool skip_comments() {
    while (next_ < lines_.size() && (trim(lines_[next_]).empty() || trim(lines_[next_]).starts_with('#')))
      ++next_;
    return next_ < lines_.size();
  }

  std::string read_continued() {
    std::string text;
    for (bool goes_on = true; goes_on && skip_comments();) {
      const std::string_view whole = lines_[next_++];
      const std::string_view line = whole.substr(0, whole.find_last_not_of(kSpace) + 1);
      goes_on = line.ends_with(file_.escape) && !line.ends_with(std::string(2, file_.escape));
      text += line.substr(0, line.size() - (goes_on ? 1 : 0));
    }
    return std::string(trim(text));
  }

  void read_flags(Instruction& instruction, std::string_view& rest) const {
    const Names& known = keywords().at(instruction.keyword);
    if (!rest.starts_with("--")) return;
    for (const std::string& word : raw_words(rest, file_.escape)) {
      if (!word.starts_with("--")) break;
      rest = trim(rest.substr(word.size()));
      if (word == "--") break;
      const auto [name, value] = cut(std::string_view(word).substr(2), '=');
      if (std::ranges::count(known, name) == 0) {
        fail(Errc::unsupported, "{} {} is not supported{}", instruction.keyword,
             in_quotes(cut(word, '=').first), known.empty() ? "" : "; it takes --" + join(known, ", --"));
      }
      if (value.empty() && name != "link")
        fail(Errc::invalid_argument, "--{0} needs a value, as in --{0}=VALUE", name);
      instruction.flags.emplace_back(name, value);
      if (instruction.flags.size() > kMaxFlags) fail(Errc::too_large, "it has more than {} flags", kMaxFlags);
    }
  }

  void read_document(HereDocument& document) {
    for (; next_ < lines_.size(); ++next_) {
      std::string_view line = lines_[next_];
      document.raw.append(line).push_back('\n');
      if (document.marker.starts_with("<<-"))
        line.remove_prefix(std::min(line.find_first_not_of('\t'), line.size()));
      if (line == document.name) {
        ++next_;
        return;
      }
      document.text.append(line).push_back('\n');
    }
    fail(Errc::invalid_argument, "the here-document {} has no end: a line with only that, and no space",
         in_quotes(document.name));
  }

  Instruction read_instruction() {
    Instruction instruction{.line = line_ = next_ + 1, .text = read_continued()};
    if (file_.instructions.size() == kMaxInstructions)
      fail(Errc::too_large, "a Dockerfile can have {} instructions", kMaxInstructions);
    std::string_view rest = instruction.text;
    for (const char byte : take_word(rest))
      instruction.keyword += static_cast<char>(std::toupper(static_cast<unsigned char>(byte)));
    const std::string& keyword = instruction.keyword;
    if (!keywords().contains(keyword)) {
      const auto known = keywords() | std::views::keys;
      fail(Errc::unsupported, "the instruction {} is not supported; there are {}", in_quotes(keyword),
           join({known.begin(), known.end()}, ", "));
    }
    if (keyword != "CMD" && keyword != "ENTRYPOINT") read_flags(instruction, rest);
    if (rest.empty()) fail(Errc::invalid_argument, "{} needs an argument", keyword);
    instruction.rest = rest;
    instruction.list = as_list(rest);
    if (!instruction.list && (keyword == "RUN" || keyword == "COPY" || keyword == "ADD"))
      instruction.documents = find_markers(rest);
    for (HereDocument& document : instruction.documents) read_document(document);
    return instruction;
  }

  std::vector<std::string_view> lines_;
  std::size_t next_ = 0;
  std::size_t line_ = 1;  // to blame
  Dockerfile file_;
};

}  // namespace

std::optional<std::vector<std::string>> as_list(std::string_view text) {
  if (!text.starts_with('[')) return std::nullopt;
  try {
    Names list;
    image::read_json(text, "", [&](const nlohmann::json& array) { list = array; });
    return list;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::string> Instruction::flag(std::string_view name) const {
  for (const auto& [given, value] : flags | std::views::reverse) {
    if (given == name) return value;
  }
  return std::nullopt;
}

void Instruction::blame(const Error& error) const {
  fail(error.code(), "line {}: {}: {}", line, keyword, error.what());
}

Dockerfile Dockerfile::parse(std::string_view saved) {
  if (saved.size() > kMaxDockerfile)
    fail(Errc::too_large, "it is larger than {}", format_size(kMaxDockerfile));
  const std::string text = plain_text(saved);
  for (std::size_t line = 1; const std::string_view part : split(text, '\n')) {
    const bool is_text = is_utf8(part) || trim(part).starts_with('#');
    if (!is_text || part.find('\0') != std::string_view::npos)
      fail(Errc::invalid_argument, "line {}: it is not UTF-8 text", line);
    ++line;
  }
  return Parser(text).run();
}

}  // namespace cubby::build
