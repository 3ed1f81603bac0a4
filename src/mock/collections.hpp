// Makes operations act on remembered objects, by REST's conventions: /things is a collection, /things/ID is
// one of its objects, and what lies beneath that belongs to the object.
//
// An object is kept with all that it was given and all that was made up for it. Each reply then shows what
// its own schema allows.
#pragma once

#include "mock/listing.hpp"
#include "mock/replies.hpp"
#include "mock/state.hpp"

namespace cubby::mock {

// The path of the object that has that key in a State. Empty if the key is not an object's.
std::string path_of_key(const std::string& key);

class Collections {
 public:
  Collections(Validator& validator, State& state, Dice dice)
      : validator_(validator), state_(state), dice_(dice) {}

  // Nothing if the operation fits no convention. It throws a Refusal for an object that is not there.
  std::optional<Reply> answer(const Request& request, const Response& response);
  // As if it had been created. Throws if the document has no such collection, or says that it cannot look so.
  void seed(const Match& collection, const Json& object);

 private:
  // A collection, and an id if one of its objects is meant.
  struct Place {
    const Path* items;  // such as /things/{id}; null if there is none
    const Path* whole;  // such as /things; null if there is none
    std::string collection;
    std::string id;

    std::string key() const;
  };
  struct Kept {
    std::uint64_t number = 0;
    Json object;
  };

  static Place place_of(const Path& path, const std::vector<std::string>& segments);
  bool is_managed(const Place& place) const;
  std::optional<Kept> load(const Place& place) const;
  Kept require(const Place& place) const;
  std::optional<Place> owner_of(const Match& match) const;

  Schemas schemas_of(const Place& place) const;
  static std::string id_field(const Place& place, const Shape& shape);
  Json new_id(const Place& place, const Shape& shape, std::uint64_t number) const;
  Kept create(Place& place, Json fields, const Json* settable);
  void save(const Place& place, const Kept& kept);
  Reply show(const Place& place, const Json& object, const Response& response) const;
  Reply update(Place place, const Request& request, const Response& response);
  Reply remove(const Place& place, const Response& response);
  Reply list(const Place& place, const Request& request, const Response& response) const;

  Validator& validator_;
  State& state_;
  Dice dice_;
};

}  // namespace cubby::mock
