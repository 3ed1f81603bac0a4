#include "engine/templates.hpp"

#include "async/pause.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "build/everyday_user.hpp"
#include "build/pull.hpp"
#include "build/trees.hpp"

namespace cubby::engine {
namespace {

using namespace std::chrono_literals;
using store::TemplateRecord;

constexpr std::size_t kMaxTemplates = 10'000;
constexpr std::size_t kMaxWord = 128;
// Clients give up on a request after a minute.
constexpr auto kReadyPatience = 55s;

void check_word(std::string_view word, std::string_view what) {
  if (word.empty() || word.size() > kMaxWord ||
      word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string_view::npos) {
    fail(Errc::invalid_argument,
         "{} is not a template's {}: use 1 to {} lower-case letters, digits, '-', '_' and '.'",
         in_quotes(word), what, kMaxWord);
  }
}

std::optional<TemplateName> parsed_if_valid(const std::string& reference) {
  try {
    return TemplateName::parse(reference);
  } catch (const Error&) {
    return std::nullopt;  // it may still name an image
  }
}

bool is_base(const std::optional<TemplateName>& name) {
  return name && name->name == kBaseTemplate && (name->tag.empty() || name->tag == kDefaultTag);
}

}  // namespace

std::string Template::id_of(const std::string& owner, const std::string& name) {
  return name == kBaseTemplate ? name : "t" + build::step_key({owner, name}).substr(0, 19);
}

TemplateName TemplateName::parse(std::string_view text) {
  if (text.find('/') != std::string_view::npos) text = cut(text, '/').second;
  const auto [name, tag] = cut(text, ':');
  TemplateName parsed{.name = to_lower(name), .tag = to_lower(tag)};
  check_word(parsed.name, "name");
  if (name.size() < text.size()) check_tag(parsed.tag);
  return parsed;
}

void TemplateName::check_tag(const std::string& tag) {
  check_word(tag, "tag");
}

void Templates::keep(const TemplateRecord& record) {
  own_[{record.owner, record.name, record.tag}] = {
      .record = record,
      .mould = {.tree = context_.vault.objects().pin(record.tree),
                .settings = sandbox::from_stored(record.settings)},
      .memory = context_.vault.objects().pin(record.memory)};
}

void Templates::load() {
  for (const TemplateRecord& record : context_.catalog.belongings().templates()) keep(record);
}

std::vector<Template> Templates::list(const std::string& owner, const std::string& name) const {
  std::vector<Template> found;
  for (auto at = own_.lower_bound({owner, "", ""}); at != own_.end() && at->second.record.owner == owner;
       ++at) {
    const Template& one = at->second;
    if (name.empty() || one.record.name == name || (name.size() == 20 && one.id() == name))
      found.push_back(one);
  }
  return found;
}

std::optional<Template> Templates::find(const std::string& owner, const TemplateName& name) const {
  for (Template& one : list(owner, name.name)) {
    if (one.record.tag == (name.tag.empty() ? kDefaultTag : name.tag) || one.record.build == name.tag)
      return std::move(one);
  }
  return std::nullopt;
}

build::ImagePtr Templates::image_called(const std::string& owner, const std::string& reference) const {
  try {
    return library_.find(owner, reference);
  } catch (const Error&) {
    return nullptr;  // no image could have that name
  }
}

bool Templates::exists(const std::string& owner, const std::string& reference) const {
  const auto name = parsed_if_valid(reference);
  return is_base(name) || image_called(owner, reference) ||
         (name && (name->tag.empty() ? !list(owner, name->name).empty() : find(owner, *name).has_value()));
}

Task<Template> Templates::open(build::Order order, std::string reference) {
  const auto name = parsed_if_valid(reference);
  if (auto own = name ? find(order.owner, *name) : std::nullopt) co_return std::move(*own);
  build::ImagePtr image = is_base(name) ? nullptr : image_called(order.owner, reference);
  if (!is_base(name) && !image) {
    fail(Errc::not_found, "there is no template {}; {}", in_quotes(reference),
         reference.starts_with("code-interpreter") ? "`cubby e2b interpreter` builds it"
                                                   : "build one, or pull an image of that name");
  }
  // Whoever configured it may name a private registry.
  order.is_admin = true;
  if (!image && !base_.empty()) image = co_await build::find_or_pull(library_, order, base_);
  Template opened = co_await of_image(order.owner, image);
  opened.record.name = is_base(name) ? kBaseTemplate : reference;
  co_return opened;
}

Task<Template> Templates::of_image(std::string owner, build::ImagePtr image) {
  sandbox::Vault& vault = context_.vault;
  Template made{.record = {.owner = owner, .tag = kDefaultTag}, .mould = image ? build::Mould() : on_host_};
  build::Mould& mould = made.mould;
  if (!mould.layers) {
    const store::Pin start = image ? image->tree : store::Pin();
    const std::string key = build::step_key(
        {"user and sudo", std::string(version()), start.hash().hex(), single_id() ? "1" : ""});
    const auto turn = co_await library_.turn(owner, key);
    std::optional<build::Library::Step> step;
    snapshot::LayerCache::Lease beneath;
    if (image) step = co_await library_.recall(owner, key);
    if (!step) {
      step.emplace().tree = co_await build::add_everyday_user(vault, image, single_id());
      if (image) co_await library_.remember(owner, key, *step);
    }
    mould.tree = step->tree;
    mould.layers = vault.layers().lease(mould.tree.hash());
    if (image) beneath = co_await library_.lay_out(image);
    co_await vault.make_layers_on(mould.tree.hash(), start);
    if (!image) on_host_ = mould;
  }
  if (image) mould.settings.image = image->use;
  mould.settings.directory = build::kEverydayHome;
  mould.settings.default_user = single_id() ? "root" : build::kEverydayUser;
  if (single_id()) mould.settings.env["HOME"] = build::kEverydayHome;
  co_return made;
}

Task<> Templates::put(build::Order order, Template made, std::vector<std::string> tags) {
  const std::uint64_t limit = library_.settings().max_size;
  co_await build::measure(context_.vault, made.mould.tree, limit);
  const auto turn = co_await naming_.enter();
  context_.check_owner(order.owner);
  if (list(order.owner).size() + tags.size() > kMaxTemplates)
    fail(Errc::no_space, "an owner can have {} templates, snapshots and tags", kMaxTemplates);
  made.record.owner = order.owner;
  made.record.tree = made.mould.tree.hash();
  made.record.memory = made.memory.hash();
  made.record.settings = sandbox::to_stored(made.mould.settings);
  made.record.created = wall_now();
  std::vector<TemplateRecord> records(tags.size(), made.record);
  for (std::size_t at = 0; at < tags.size(); ++at) records[at].tag = tags[at];
  const auto store = [&] { context_.catalog.belongings().change_templates({}, records); };
  co_await context_.catalog_thread.run(store);
  for (const TemplateRecord& record : records) keep(record);
  context_.vault.on_garbage();
}

Task<> Templates::adopt(TemplateRecord record) {
  sandbox::from_stored(record.settings);
  const auto turn = co_await naming_.enter();
  const auto store = [&] { context_.catalog.belongings().change_templates({}, {record}); };
  co_await context_.catalog_thread.run(store);
  keep(record);
  context_.vault.on_garbage();
}

Task<> Templates::remove(std::vector<Template> templates) {
  const auto turn = co_await naming_.enter();
  std::vector<TemplateRecord> records;
  records.reserve(templates.size());
  for (const Template& one : templates) records.push_back(one.record);
  const auto forget = [&] { context_.catalog.belongings().change_templates(records, {}); };
  co_await context_.catalog_thread.run(forget);
  for (const TemplateRecord& record : records) own_.erase({record.owner, record.name, record.tag});
  context_.vault.on_garbage();
}

sandbox::Settings mould_settings(const sandbox::Settings& settings) {
  return {.image = settings.image,
          .directory = settings.directory,
          .env = settings.env,
          .path = settings.path,
          .limits = {.memory = settings.limits.memory, .cpus = settings.limits.cpus},
          .default_user = settings.default_user};
}

// Clients parse it as a UUID.
std::string new_build_id() {
  return fmt::format("{}-{}-4{}-8{}-{}", random_hex(8), random_hex(4), random_hex(3), random_hex(3),
                     random_hex(12));
}

Task<> start_template(std::shared_ptr<sandbox::Sandbox> sandbox, std::string start, std::string ready) {
  std::shared_ptr<sandbox::Job> server;
  if (!start.empty()) server = (co_await sandbox->start_job(build::login_shell(start))).job;
  const auto deadline = Clock::now() + kReadyPatience;
  for (Millis gap = 20ms; !ready.empty(); gap = std::min<Millis>(gap * 3 / 2, 500ms)) {
    sandbox::Command probe = build::login_shell(ready);
    probe.timeout = std::max(std::chrono::duration_cast<Millis>(deadline - Clock::now()), 1ms);
    const std::shared_ptr<sandbox::Job> job = (co_await sandbox->start_job(std::move(probe))).job;
    co_await job->finished();
    if (server && !server->running() && server->record().exit_code != 0)
      fail(Errc::conflict, "the start command {} exited with code {}", in_quotes(start),
           server->record().exit_code);
    if (job->record().exit_code == 0) break;
    if (Clock::now() >= deadline || !sandbox->is_running()) {
      fail(Errc::conflict, "the ready command {} did not succeed in {}", in_quotes(ready),
           format_duration(kReadyPatience));
    }
    co_await pause_until(Clock::now() + gap);
  }
}

}  // namespace cubby::engine
