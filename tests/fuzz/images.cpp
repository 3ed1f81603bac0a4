#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "build/dependencies/recipe.hpp"
#include "build/dockerfile/stage.hpp"
#include "build/dockerfile/work.hpp"
#include "fuzz.hpp"
#include "image/registry.hpp"
#include "image/saved.hpp"
#include "image/unpack.hpp"
#include "store/contents.hpp"
#include "store/reach.hpp"
#include "tree/docker_ignore.hpp"
#include "wire/image_name.hpp"

namespace cubby {
namespace {

// Nothing is ever committed to it.
store::ObjectStore& objects() {
  static struct Scratch {
    std::string path = make_temporary_dir("cubby-fuzz-");
    store::ObjectStore store{path};
    ~Scratch() {
      refusal_is_fine([this] { remove_tree(AT_FDCWD, path); });
    }
  } scratch;
  return scratch.store;
}

void read_dockerfile(std::string_view text) {
  const build::Dockerfile file = build::Dockerfile::parse(text);
  build::Stage stage("{}", file.escape);
  for (const build::Instruction& one : file.instructions) {
    for (const auto& flag : one.flags) refusal_is_fine([&] { build::parse_mount(flag.second); });
    for (const build::HereDocument& document : one.documents) stage.expand_document(document.text);
    if (one.keyword == "ARG") {
      stage.declare(one, {}, {});
    } else if (one.keyword == "FROM" || one.keyword == "RUN" || one.keyword == "COPY" ||
               one.keyword == "ADD") {
      stage.arguments_of(one);
    } else {
      stage.apply(one);
    }
  }
}

void read_manifests(std::string_view text) {
  store::ObjectWriter writer(objects());
  for (const char* name : {"/requirements.txt", "/pyproject.toml", "/package.json"}) {
    store::TreeEditor project(writer, store::Hash());
    store::Entry entry{.mode = S_IFREG | 0644U};
    store::store_contents(writer, text, entry);
    project.replace(name, entry);
    refusal_is_fine([&] { build::write_recipe(project); });
  }
}

// Twice, so that its whiteouts and links have something beneath them.
void read_layer(std::string archive) {
  mend_checksums(archive);
  store::ObjectWriter writer(objects());
  store::TreeEditor tree(writer, store::Hash());
  for (const bool is_layer : {false, true})
    image::unpack(source_of(archive), tree, writer, {.is_layer = is_layer, .max_bytes = 1_MiB});
  refusal_is_fine([&] { image::find_saved_image(tree, "a"); });
  const store::Hash result = tree.finish(writer);
  store::Reach reach(writer, {.on_damage = [](const std::string& /*path*/, const std::string& /*problem*/) {
                       require(false);
                     }});
  reach.add(result);
}

}  // namespace

void fuzz(std::string_view input) {
  refusal_is_fine([&] {
    const std::string name = wire::ImageName::parse(input).text();
    require(wire::ImageName::parse(name).text() == name);
  });
  image::Challenge::parse(input);
  tree::DockerIgnore(input).ignores("a/b/c");
  refusal_is_fine([&] { image::Manifest::parse(input).choose(); });
  refusal_is_fine([&] { image::Description::parse(input); });
  refusal_is_fine([&] { read_dockerfile(input); });
  read_manifests(input);
  refusal_is_fine([&] { read_layer(std::string(input)); });
}

}  // namespace cubby
