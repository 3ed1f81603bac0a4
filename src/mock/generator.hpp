// Makes values that suit schemas, by building a likely one and asking the Validator.
#pragma once

#include "mock/shape.hpp"

namespace cubby::mock {

class Generator {
 public:
  // How much is made up where nothing is wanted.
  enum class Fullness : std::uint8_t {
    full,    // all that a reader would like to see
    sparse,  // as in an object that has just been created: nulls, empty lists, and no optional details
    bare,    // only what is required
    unique,  // the same, and no examples either, since they would repeat
  };

  Generator(Validator& validator, Fullness fullness) : validator_(validator), fullness_(fullness) {}

  // A value for a reply that keeps all it can of `wanted`, which may be null. Nothing if none is found.
  std::optional<Json> make(const Schemas& schemas, const Json* wanted, Dice dice, std::string_view name = "");

 private:
  struct Order {
    const Json* wanted;
    Dice dice;
    std::string_view name;
    std::size_t round;  // later ones try plainer values
  };

  std::optional<Json> search(const Schemas& schemas, Order order);
  std::optional<Json> build(const Schemas& schemas, const Shape& shape, const Order& order);
  std::optional<Json> stated_value(const Schemas& schemas, const Shape& shape, const Order& order);
  std::optional<Json> build_object(const Shape& shape, const Order& order);
  std::optional<Json> build_array(const Shape& shape, const Order& order);
  bool is_worth_adding(const Shape& member, const Order& order) const;
  bool is_underway(const Shape& shape) const;

  Validator& validator_;
  Fullness fullness_;
  std::vector<const Shape*> underway_;  // the objects and arrays that the present value is in
  std::size_t made_ = 0;
};

}  // namespace cubby::mock
