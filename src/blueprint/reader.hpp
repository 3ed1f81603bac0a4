// Reads the values of a blueprint's tree. What is wrong with one is noted at its place, and the reading goes
// on, so that the user hears of everything at once.
#pragma once

#include <functional>

#include "blueprint/read.hpp"

namespace cubby::blueprint {

using document::Node;

class Reader {
 public:
  using Read = std::function<void(const Node&)>;
  using Keys = std::map<std::string, Read>;

  Reader(const Sources& sources, Reading& reading) : sources_(sources), reading_(reading) {}

  void complain(Place place, std::string message);
  // An Error that `read` throws is noted at the node's place.
  void attempt(const Node& node, const Read& read);

  // These three attempt each part. A key without a value counts as absent, and one that starts with `x-` is
  // the author's own, as for anchors. A single value is a list of one.
  void mapping(const Node& node, const Keys& keys);
  void pairs(const Node& node, const std::function<void(const Node& key, const Node& value)>& read);
  void list(const Node& node, const Read& read);

  // The rest throw. Variables are filled in.
  std::string text(const Node& node);
  bool flag(const Node& node);
  std::uint64_t number(const Node& node, std::uint64_t least, std::uint64_t most);
  // A list of words, or a line for the shell.
  Words command(const Node& node);
  // NAME: VALUE, or a list of NAME=VALUE, of NAME alone, or of {name, value}.
  sandbox::Environment variables(const Node& node);
  // A value of any kind, as JSON.
  std::string json(const Node& node);

  // These take the path as it is written, and the first two return it in its normal form.
  std::string path(const std::string& given) const;
  std::string folder(const std::string& given);
  // Null if it is not at hand yet.
  // It throws once too much has been read, counting each time.
  const std::string* file(const std::string& given);

 private:
  std::string filled(std::string_view text);
  bool is_at_hand(const std::string& path);

  const Sources& sources_;
  Reading& reading_;
  std::size_t filled_bytes_ = 0;
  std::size_t read_bytes_ = 0;
};

// Null if it is no mapping, or has no value for that key.
const Node* member_of(const Node& node, std::string_view key);

}  // namespace cubby::blueprint
