#include "document/yaml.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <yaml.h>

#include "base/text.hpp"
#include "base/units.hpp"

// NOLINTBEGIN(misc-no-recursion): kMaxDepth bounds it
namespace cubby::document {
namespace {

constexpr std::size_t kWeightOfValue = 8;

std::string text_of(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

class Parser {
 public:
  Parser(std::string_view text, std::size_t max_weight) : text_(plain_text(text)), max_weight_(max_weight) {
    yaml_parser_initialize(&parser_);
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text_.data()),
                                 text_.size());
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  NodePtr document() {
    next();
    if (next() == YAML_STREAM_END_EVENT)
      return std::make_shared<Node>(Node{.place = {1, 1}, .is_plain = true});
    next();
    const NodePtr root = value(0).node;
    next();
    if (next() != YAML_STREAM_END_EVENT) refuse("there is a second document");
    return root;
  }

 private:
  struct Measured {
    NodePtr node;
    std::size_t weight = 0;
    std::size_t height = 0;
  };

  Place place() const { return {event_.start_mark.line + 1, event_.start_mark.column + 1}; }
  [[noreturn]] void refuse(const std::string& why) const { throw SyntaxError(place(), why); }

  yaml_event_type_t next() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) != 0) return event_.type;
    const yaml_mark_t mark = parser_.problem_mark;
    const Place where = parser_.error == YAML_READER_ERROR ? place_at(text_, parser_.problem_offset)
                                                           : Place{mark.line + 1, mark.column + 1};
    std::string problem = parser_.problem != nullptr ? parser_.problem : "";
    if (parser_.error == YAML_SCANNER_ERROR && problem.find("cannot start any token") != std::string::npos)
      problem += " (indent with spaces, and put quotes around a value that starts with @, ` or %)";
    throw SyntaxError(where, "not valid YAML: " + problem);
  }

  void count(std::size_t weight, std::size_t depth) {
    if (depth > kMaxDepth) refuse(fmt::format("it is nested more than {} levels deep", kMaxDepth));
    weight_ += weight;
    if (weight_ > max_weight_)
      refuse(fmt::format("with its aliases written out, it would be over {}", format_size(max_weight_)));
  }

  // That of the present event.
  Measured value(std::size_t depth) {
    if (event_.type == YAML_ALIAS_EVENT) {
      const std::string name = text_of(event_.data.alias.anchor);
      const auto found = anchors_.find(name);
      if (found == anchors_.end())
        refuse(fmt::format("no anchor {} ends before this alias", in_quotes(name)));
      count(found->second.weight, depth + found->second.height);
      return found->second;
    }
    const std::size_t before = weight_;
    count(kWeightOfValue, depth);
    Node node{.place = place()};
    std::size_t height = 0;
    const auto child = [&] {
      Measured measured = value(depth + 1);
      height = std::max(height, measured.height + 1);
      return std::move(measured.node);
    };
    std::string anchor;
    if (event_.type == YAML_SCALAR_EVENT) {
      const auto& scalar = event_.data.scalar;
      anchor = text_of(scalar.anchor);
      node.text.assign(reinterpret_cast<const char*>(scalar.value), scalar.length);
      node.is_plain = scalar.style == YAML_PLAIN_SCALAR_STYLE && text_of(scalar.tag) != YAML_STR_TAG;
      count(node.text.size(), depth);
    } else if (event_.type == YAML_SEQUENCE_START_EVENT) {
      anchor = text_of(event_.data.sequence_start.anchor);
      node.kind = Node::Kind::list;
      while (next() != YAML_SEQUENCE_END_EVENT) node.items.push_back(child());
    } else {
      anchor = text_of(event_.data.mapping_start.anchor);
      node.kind = Node::Kind::mapping;
      while (next() != YAML_MAPPING_END_EVENT) {
        const NodePtr key = child();
        if (key->kind != Node::Kind::scalar) throw SyntaxError(key->place, "a key must be a single value");
        next();
        node.members.emplace_back(key, child());
      }
      merge(node);
    }
    Measured measured{std::make_shared<const Node>(std::move(node)), weight_ - before, height};
    if (!anchor.empty()) anchors_[anchor] = measured;
    return measured;
  }

  static void merge(Node& node) {
    std::vector<NodePtr> sources;
    std::erase_if(node.members, [&](const auto& member) {
      const auto& [key, merged] = member;
      if (!key->is_plain || key->text != "<<") return false;
      std::ranges::copy(merged->kind == Node::Kind::list ? merged->items : std::vector{merged},
                        std::back_inserter(sources));
      return true;
    });
    if (sources.empty()) return;
    std::set<std::string_view> taken;
    for (const auto& member : node.members) taken.insert(member.first->text);
    for (const NodePtr& source : sources) {
      if (source->kind != Node::Kind::mapping) throw SyntaxError(source->place, "`<<` merges only mappings");
      for (const auto& member : source->members) {
        if (taken.insert(member.first->text).second) node.members.push_back(member);
      }
    }
  }

  std::string text_;
  std::size_t max_weight_;
  std::size_t weight_ = 0;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Measured> anchors_;
};

}  // namespace

Place place_at(std::string_view text, std::size_t offset) {
  const std::string_view before = text.substr(0, offset);
  return {.line = static_cast<std::size_t>(std::ranges::count(before, '\n')) + 1,
          .column = before.size() - before.rfind('\n')};
}

bool Node::is_null() const {
  return is_plain && (text.empty() || text == "~" || text == "null" || text == "Null" || text == "NULL");
}

NodePtr parse_yaml(std::string_view text, std::size_t max_weight) {
  return Parser(text, max_weight).document();
}

}  // namespace cubby::document
// NOLINTEND(misc-no-recursion)
