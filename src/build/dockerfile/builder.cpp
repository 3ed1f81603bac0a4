#include "build/dockerfile/builder.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/text.hpp"
#include "build/dockerfile/work.hpp"
#include "build/pull.hpp"
#include "build/trees.hpp"
#include "wire/image_name.hpp"

namespace cubby::build {
namespace {

constexpr std::size_t kMaxStages = 128;
constexpr std::size_t kMaxShown = 200;

// An earlier stage, an image, or with neither, nothing at all.
struct Reference {
  std::optional<std::size_t> stage;
  std::string image;
};

struct Outline {
  struct Part {
    std::string name;
    Reference base;
    std::span<const Instruction> instructions;  // from its FROM
    std::map<std::string, Reference> origins;   // by what --from says
    bool is_needed = false;
  };

  explicit Outline(const BuildRequest& request);

  Dockerfile file;
  Variables global;
  std::vector<Part> parts;  // up to the target

 private:
  void begin_part(const Instruction& from);
  void note_origins(const Instruction& instruction);
  Reference refer_to(const std::string& word, bool takes_numbers);
  void mark_needed(const std::string& target);
  void check_platform(const Instruction& from);

  Effort effort_;
};

Variables platform_variables() {
  Variables variables;
  for (const std::string side : {"BUILD", "TARGET"}) {
    variables[side + "OS"] = "linux";
    variables[side + "ARCH"] = image::architecture();
    variables[side + "VARIANT"] = "";
    variables[side + "PLATFORM"] = fmt::format("linux/{}", image::architecture());
  }
  return variables;
}

Outline::Outline(const BuildRequest& request)
    : file(Dockerfile::parse(request.dockerfile)), global(platform_variables()) {
  for (const Instruction& instruction : file.instructions) {
    try {
      if (instruction.keyword == "FROM") {
        begin_part(instruction);
      } else if (!parts.empty()) {
        parts.back().instructions = {parts.back().instructions.data(), &instruction + 1};
        note_origins(instruction);
      } else if (instruction.keyword == "ARG") {
        declare_arguments(instruction, file.escape, {.given = request.arguments}, global, effort_);
      } else {
        fail(Errc::invalid_argument, "only ARG may come before the first FROM");
      }
    } catch (const Error& error) {
      instruction.blame(error);
    }
  }
  if (parts.empty()) fail(Errc::invalid_argument, "it has no FROM");
  mark_needed(to_lower(request.target));
}

Reference Outline::refer_to(const std::string& word, bool takes_numbers) {
  const std::string name = expand(word, global, file.escape, effort_);
  const auto stage = std::ranges::find(parts, to_lower(name), &Part::name);
  if (stage != parts.end() && !name.empty()) return {.stage = stage - parts.begin()};
  if (const auto number = parse_number<std::size_t>(name); number && takes_numbers) return {.stage = number};
  if (name == "scratch") return {};
  if (name == wire::kHostImage)
    fail(Errc::unsupported, "the host image is this machine's own, and cannot be built on");
  return {.image = wire::ImageName::parse(name).text()};
}

void Outline::begin_part(const Instruction& from) {
  const std::vector<std::string> all = raw_words(from.rest, file.escape);
  if (all.size() != 1 && (all.size() != 3 || to_lower(all[1]) != "as"))
    fail(Errc::invalid_argument, "it takes IMAGE, or IMAGE AS NAME");
  const std::string name = all.size() == 3 ? to_lower(all[2]) : "";
  if (!name.empty() && std::ranges::count(parts, name, &Part::name) > 0)
    fail(Errc::invalid_argument, "there is already a stage called {}", in_quotes(name));
  if (parts.size() == kMaxStages) fail(Errc::too_large, "a Dockerfile can have {} stages", kMaxStages);
  parts.push_back(
      {.name = name, .base = refer_to(all[0], /*takes_numbers=*/false), .instructions = {&from, 1}});
}

void Outline::check_platform(const Instruction& from) {
  try {
    const std::string own = platform_variables().at("TARGETPLATFORM");
    const std::string platform = expand(from.flag("platform").value_or(own), global, file.escape, effort_);
    if (platform != own && !platform.starts_with(own + "/"))
      fail(Errc::unsupported, "it asks for {}, and this machine is {}", in_quotes(platform), own);
  } catch (const Error& error) {
    from.blame(error);
  }
}

void Outline::note_origins(const Instruction& instruction) {
  for (const auto& [flag, value] : instruction.flags) {
    std::string from = flag == "from" ? value : "";
    if (flag == "mount") from = parse_mount(value)["from"];
    if (from.empty()) continue;
    const Reference origin = parts.back().origins[from] = refer_to(from, /*takes_numbers=*/true);
    if (origin.stage && *origin.stage >= parts.size() - 1)
      fail(Errc::invalid_argument, "{} is no earlier stage", in_quotes(from));
  }
}

void Outline::mark_needed(const std::string& target) {
  // A name that only a later stage has would otherwise be pulled as an image.
  for (const Part& part : parts) {
    for (const auto& [from, origin] : part.origins) {
      if (!origin.stage && std::ranges::count(parts, to_lower(from), &Part::name) > 0)
        fail(Errc::invalid_argument, "line {}: this stage uses {}, which is no earlier one",
             part.instructions[0].line, in_quotes(from));
    }
  }
  const auto last = target.empty() ? parts.end() - 1 : std::ranges::find(parts, target, &Part::name);
  if (last == parts.end()) fail(Errc::not_found, "it has no stage called {}", in_quotes(target));
  parts.erase(last + 1, parts.end());
  parts.back().is_needed = true;
  for (const Part& part : parts | std::views::reverse) {
    if (!part.is_needed) continue;
    check_platform(part.instructions[0]);
    if (part.base.stage) parts[*part.base.stage].is_needed = true;
    for (const auto& [from, origin] : part.origins) {
      if (origin.stage) parts[*origin.stage].is_needed = true;
    }
  }
}

class Builder {
 public:
  Builder(Library& library, Order order, const BuildRequest& request)
      : library_(library),
        order_(std::move(order)),
        request_(request),
        outline_(request),
        built_(outline_.parts.size()) {
    for (const Outline::Part& part : outline_.parts) total_ += part.is_needed ? part.instructions.size() : 0;
  }

  Task<ImagePtr> run() {
    warn_of_unused_arguments();
    for (std::size_t index = 0; index < built_.size(); ++index) {
      if (!outline_.parts[index].is_needed) continue;
      for (const Instruction& instruction : outline_.parts[index].instructions) {
        try {
          co_await follow(instruction, outline_.parts[index], built_[index]);
        } catch (const Error& error) {
          instruction.blame(error);
        }
      }
    }
    // Those of the image's own stage come first, since images that share them share a layer.
    store::ImageRecord draft{.name = request_.name, .config = built_.back().stage.config()};
    std::set<std::string> seen;
    for (const Built& built : built_ | std::views::reverse) {
      std::ranges::copy_if(built.steps, std::back_inserter(draft.steps),
                           [&](const std::string& key) { return seen.insert(key).second; });
    }
    co_return co_await library_.add(order_, std::move(draft), built_.back().tree);
  }

 private:
  struct Built {
    Stage stage{"{}", '\\'};
    store::Pin tree;
    store::Pin near;
    snapshot::LayerCache::Lease layers;  // of that
    std::vector<std::string> steps;
  };

  void warn_of_unused_arguments() const {
    Variables unused = request_.arguments;
    for (const Instruction& instruction : outline_.file.instructions) {
      if (instruction.keyword != "ARG") continue;
      for (const std::string& word : raw_words(instruction.rest, outline_.file.escape))
        unused.erase(std::string(cut(word, '=').first));
    }
    for (const auto& [name, value] : unused)
      order_.feed->say(fmt::format("no ARG takes the build argument {}", in_quotes(name)));
  }

  Task<> begin(Reference base, Built& built) {
    if (base.stage) {
      built = built_[*base.stage];
      built.stage = built.stage.child();
    } else if (base.image.empty()) {
      built.stage = Stage("{}", outline_.file.escape);
    } else {
      const ImagePtr image = co_await find_or_pull(library_, order_, base.image);
      built = {.stage = Stage(image->record.config, outline_.file.escape),
               .tree = image->tree,
               .near = image->tree,
               .steps = image->record.steps};
      built.layers = co_await library_.lay_out(image);
    }
  }

  Task<std::map<std::string, Origin>> open_origins(const Outline::Part& part) {
    std::map<std::string, Origin> origins;
    origins[""] = {.tree = request_.context, .top = sandbox::kWorkspace, .is_context = true};
    for (const auto& entry : part.origins) {
      store::Pin& tree = origins[entry.first].tree;
      if (entry.second.stage) tree = built_[*entry.second.stage].tree;
      if (entry.second.image.empty()) continue;
      const ImagePtr image = co_await find_or_pull(library_, order_, entry.second.image);
      tree = image->tree;
    }
    co_return origins;
  }

  Task<> follow(const Instruction& instruction, const Outline::Part& part, Built& built) {
    order_.feed->keep_going();
    const std::string& keyword = instruction.keyword;
    const std::string shown = printable(instruction.text.substr(0, kMaxShown));
    order_.feed->say(fmt::format("[{}/{}] {}{}", ++number_, total_, shown,
                                 instruction.text.size() > kMaxShown ? "..." : ""));
    co_await yield();
    if (keyword == "FROM") co_return co_await begin(part.base, built);
    if (keyword == "ARG") co_return built.stage.declare(instruction, request_.arguments, outline_.global);
    const bool copies = keyword == "COPY" || keyword == "ADD";
    if (!copies && keyword != "RUN") {
      built.stage.apply(instruction);
      if (keyword != "WORKDIR") co_return;
    }

    Workplace place{.library = library_,
                    .order = order_,
                    .settings = request_.settings,
                    .stage = built.stage,
                    .tree = built.tree,
                    .near = built.near};
    place.settings.image = sandbox::ImageUse{.name = request_.name};
    place.origins = co_await open_origins(part);
    Work work;
    if (keyword == "WORKDIR") work = plan_directory(place);
    if (keyword == "RUN") work = co_await plan_run(place, instruction);
    if (copies) work = co_await plan_copy(place, instruction);
    co_await take_step(std::move(work), built);
    built.near = place.near;
    built.layers = library_.vault().layers().lease(built.near.hash());
  }

  Task<> take_step(Work work, Built& built) {
    work.facts.push_back(built.tree.hash().hex());
    const std::string key = step_key(work.facts);
    const auto turn = co_await library_.turn(order_.owner, key);
    std::optional<Library::Step> step = co_await library_.recall(order_.owner, key);
    if (step && request_.uses_cache) {
      order_.feed->say("  cached");
    } else {
      library_.vault().on_garbage();
      step.emplace();
      step->tree = co_await work.make();
      co_await measure(library_.vault(), step->tree, library_.settings().max_size);
      co_await library_.remember(order_.owner, key, *step);
    }
    built.tree = step->tree;
    built.steps.push_back(key);
  }

  Library& library_;
  Order order_;
  const BuildRequest& request_;
  Outline outline_;
  std::vector<Built> built_;
  std::size_t number_ = 0;
  std::size_t total_ = 0;
};

}  // namespace

std::vector<std::string> images_needed(const BuildRequest& request) {
  const Outline outline(request);
  std::vector<std::string> images;
  const auto note = [&](const Reference& reference) {
    if (!reference.image.empty() && std::ranges::count(images, reference.image) == 0)
      images.push_back(reference.image);
  };
  for (const Outline::Part& part : outline.parts) {
    if (!part.is_needed) continue;
    note(part.base);
    for (const auto& [from, origin] : part.origins) note(origin);
  }
  return images;
}

Task<ImagePtr> build_image(Library& library, Order order, BuildRequest request) {
  Builder builder(library, std::move(order), request);
  co_return co_await builder.run();
}

}  // namespace cubby::build
