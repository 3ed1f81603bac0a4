// The catalog's record of what an owner has besides sandboxes and images: spaces, volumes and templates. As
// with the rest of it, every call blocks and one thread makes them all. Every change is durable.
#pragma once

#include "store/database.hpp"
#include "store/records.hpp"

namespace cubby::store {

class Belongings {
 public:
  explicit Belongings(Database& database) : database_(database) {}

  std::vector<SpaceRecord> spaces();
  // It is empty if there is none.
  SpaceRecord space(const std::string& owner, const std::string& name);
  void put_space(const SpaceRecord& space);
  // One space with no name takes the place of the empty ones, up to that floor.
  void fold_spaces(const std::string& owner, std::uint64_t floor);

  std::vector<VolumeRecord> volumes();
  void add_volume(const VolumeRecord& volume);
  void remove_volume(const std::string& id);

  std::vector<TemplateRecord> templates();
  void change_templates(const std::vector<TemplateRecord>& removed, const std::vector<TemplateRecord>& added);

  std::vector<PoolRecord> pools();
  void put_pool(const PoolRecord& pool);
  void remove_pool(const std::string& owner, const std::string& name);

 private:
  Database& database_;
};

}  // namespace cubby::store
