// Named files and settings that sandboxes start from: built from steps, or taken from a sandbox.
//
// Besides an owner's own there is `base`, and each of the owner's images. Those get an everyday user first.
#pragma once

#include "build/template_steps.hpp"

namespace cubby::engine {

constexpr const char* kBaseTemplate = "base";
constexpr const char* kDefaultTag = "default";

struct Template {
  store::TemplateRecord record;
  build::Mould mould;
  store::Pin memory;  // of a snapshot

  // The same for each of its tags and builds.
  std::string id() const { return id_of(record.owner, record.name); }
  static std::string id_of(const std::string& owner, const std::string& name);
};

// NAME or ID, perhaps with TEAM/ in front, which is dropped, and :TAG behind.
struct TemplateName {
  std::string name;
  std::string tag;  // empty if it has none

  static TemplateName parse(std::string_view text);
  static void check_tag(const std::string& tag);
};

class Templates {
 public:
  // `base` is the name of an image, or empty for the host's.
  Templates(build::Library& library, const sandbox::Context& context, std::string base)
      : library_(library), context_(context), base_(std::move(base)) {}
  // Call before anything else.
  void load();

  bool single_id() const {
    return !context_.tiers[isolation::Kind::container].capabilities().single_id.empty();
  }
  // Each tag is one. With a `name`, which may be an id, only those of it.
  std::vector<Template> list(const std::string& owner, const std::string& name = "") const;
  // Of the owner's own. A build's id may stand for a tag.
  std::optional<Template> find(const std::string& owner, const TemplateName& name) const;
  bool exists(const std::string& owner, const std::string& reference) const;
  // Of any kind. Throws if there is none.
  Task<Template> open(build::Order order, std::string reference);
  // With no image, of the host's.
  Task<Template> of_image(std::string owner, build::ImagePtr image);

  // Each tag leaves whichever build of that name had it.
  Task<> put(build::Order order, Template made, std::vector<std::string> tags);
  Task<> remove(std::vector<Template> templates);
  // One that another home has made. The caller has its trees pinned.
  Task<> adopt(store::TemplateRecord record);

 private:
  using Key = std::tuple<std::string, std::string, std::string>;  // owner, name, tag

  build::ImagePtr image_called(const std::string& owner, const std::string& reference) const;
  void keep(const store::TemplateRecord& record);

  build::Library& library_;
  const sandbox::Context& context_;
  std::string base_;
  std::map<Key, Template> own_;
  build::Mould on_host_;
  Turnstile naming_;
};

// Of a sandbox's settings, those that go into a template.
sandbox::Settings mould_settings(const sandbox::Settings& settings);
std::string new_build_id();
// Runs a template's first line in the background, and its second until that succeeds.
Task<> start_template(std::shared_ptr<sandbox::Sandbox> sandbox, std::string start, std::string ready);

}  // namespace cubby::engine
