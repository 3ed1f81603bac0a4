#include "cli/project.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/home.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "base/walk.hpp"
#include "cli/git_repository.hpp"
#include "tree/docker_ignore.hpp"
#include "tree/ignore.hpp"

namespace cubby::cli {
namespace {

std::string some_of(const std::vector<std::string>& paths) {
  constexpr std::size_t kShown = 8;
  // The shallowest first: .env and node_modules, not the hundredth __pycache__.
  std::vector<std::string> shown = paths;
  std::ranges::sort(shown, {}, [](const std::string& path) {
    return std::pair(std::count(path.begin(), path.end() - 1, '/'), std::string_view(path));
  });
  shown.resize(std::min(shown.size(), kShown));
  return join(shown, ", ") +
         (paths.size() > kShown ? fmt::format(" and {} more", paths.size() - kShown) : "");
}

bool looks_secret(const std::string& name) {
  const bool is_sample = name.ends_with("example") || name.ends_with("sample") || name.ends_with("template");
  return name == ".env" || (name.starts_with(".env.") && !is_sample);
}

class Selection {
 public:
  struct Visitor {
    std::function<void(const WalkEntry&)> on_file;
    std::function<void(const GitRepository&, const std::string& path)> on_repository;
  };

  Selection(const Project& project, Visitor visitor)
      : root_(real_path(project.directory)),
        with_repositories_(project.with_repositories),
        heeds_commits_(project.heeds_commits),
        visitor_(std::move(visitor)) {
    for (const std::string& pattern : project.include) {
      include_.add(anchored(pattern));
      included_ += anchored(pattern) + "\n";
    }
    for (const std::string& pattern : project.exclude) {
      exclude_.add(anchored(pattern));
      excluded_ += anchored(pattern) + "\n";
    }
    if (const std::string home = home::path(); exists(AT_FDCWD, home)) cubby_home_ = real_path(home);
  }

  ProjectListing run() {
    const Fd root = open_dir(AT_FDCWD, root_);
    if (const auto repository = GitRepository::bare(root_)) {
      visitor_.on_repository(*repository, "");
    } else {
      verdicts_.push_back(Verdict::taken);
      if (!GitRepository::at(root_)) adopt_enclosing_repository();
      read_rules(root.get(), "");
      walk(root.get(), [&](const WalkEntry& entry) { return visit(entry); });
    }

    std::vector<std::string> notes;
    if (!left_out_.empty()) {
      notes.push_back(fmt::format("--copy left out {} (--include brings one in)", some_of(left_out_)));
    }
    if (!secrets_.empty()) {
      notes.push_back(
          fmt::format("--copy took {}, which may hold secrets; --exclude or .cubbyignore keeps a file out",
                      some_of(secrets_)));
    }
    if (has_history_ && !tracked_left_out_.empty()) {
      notes.push_back(
          fmt::format("git tracks {}, so the sandbox can read that from the history and sees it as deleted; "
                      "`--exclude .git` prevents both",
                      some_of(tracked_left_out_)));
    }
    if (!with_repositories_) notes.clear();
    if (!uncommitted_.empty()) {
      notes.push_back(
          fmt::format("left out {}, which the committed .gitignore names", some_of(uncommitted_)));
    }
    return {.notes = notes,
            .has_history = has_history_,
            .ignored = outer_rules_ + excluded_,
            .included = included_};
  }

 private:
  enum class Verdict : std::uint8_t { taken, forced, ignored, refused };

  // A shell's completion gives `./dist` or an absolute path where a pattern would say `/dist`.
  std::string anchored(const std::string& pattern) const {
    if (pattern.starts_with("./")) return pattern.substr(1);
    return root_ != "/" && pattern.starts_with(root_ + "/") ? pattern.substr(root_.size()) : pattern;
  }

  // git's rules are keyed by absolute path, since some come from above the root.
  std::string for_git(const std::string& path) const { return join_path(root_, path).substr(1); }

  // Notes those of the `rules` for the directory `base` that mean the same at the root.
  std::string outer(std::string rules, const std::string& base) {
    for (const std::string_view line : split(rules, '\n')) {
      const bool is_anchored = trim(line).find('/') < trim(line).size() - 1 && !line.starts_with("**/");
      if (base == root_ || (is_within(root_, base) && !is_anchored)) outer_rules_.append(line).append("\n");
    }
    return rules;
  }

  void adopt(const GitRepository& repository, const std::string& top) {
    any_case_ = any_case_ || repository.ignores_case();
    for (const std::string& file : repository.exclude_files()) {
      git_rules_.add(outer(rules_in(AT_FDCWD, file), top), top.substr(1), any_case_);
    }
    for (const std::string& file : repository.tracked_files()) {
      if (heeds_commits_ && base_name(file) == ".gitignore") {
        committed_rules_.add(repository.ask({"cat-file", "blob", "HEAD:" + file}),
                             dir_name(join_path(top, file)).substr(1), any_case_);
      }
      std::string path = join_path(top, file);
      while (is_within(path, root_) && path != "/" && tracked_.insert(path.substr(1)).second) {
        path = dir_name(path);
      }
    }
  }

  // A subdirectory of a repository keeps the repository's rules, unless they ignore it altogether.
  void adopt_enclosing_repository() {
    std::vector<std::string> above;
    std::optional<GitRepository> repository;
    for (std::string dir = root_; dir != "/" && !repository; repository = GitRepository::at(dir)) {
      above.push_back(dir = dir_name(dir));
    }
    if (!repository) return;
    adopt(*repository, above.back());
    std::ranges::reverse(above);
    above.push_back(root_);
    for (std::size_t i = 0; i + 1 < above.size(); ++i) {
      git_rules_.add(outer(rules_in(AT_FDCWD, above[i] + "/.gitignore"), above[i]), above[i].substr(1),
                     any_case_);
      own_rules_.add(outer(rules_in(AT_FDCWD, above[i] + "/.cubbyignore"), above[i]), above[i].substr(1));
      if (git_rules_.verdict(above[i + 1].substr(1), true).value_or(false) &&
          !tracked_.contains(root_.substr(1))) {
        git_rules_ = {};
        outer_rules_.clear();
      }
    }
  }

  static std::string rules_in(int dir, const std::string& name) {
    const auto status = stat_at(dir, name, 0);
    std::string text = status && S_ISREG(status->st_mode) ? read_file(dir, name) : "";
    // Rules that cannot be read would let through the very files that they are there to keep out.
    if (text.find('\0') != std::string::npos) {
      fail(Errc::invalid_argument, "{} is not UTF-8 text; save it as that", name);
    }
    return text;
  }

  void read_rules(int dir, const std::string& path) {
    if (stat_at(dir, ".git")) {
      const std::string top = join_path(root_, path);
      if (const auto repository = GitRepository::at(top)) adopt(*repository, top);
    }
    git_rules_.add(rules_in(dir, ".gitignore"), for_git(path), any_case_);
    own_rules_.add(rules_in(dir, ".cubbyignore"), for_git(path));
  }

  Verdict judge(const WalkEntry& entry, Verdict parent) const {
    const bool is_directory = S_ISDIR(entry.status.st_mode);
    const std::string path = for_git(entry.path);
    if (include_.verdict(entry.path, is_directory).value_or(parent == Verdict::forced)) {
      return Verdict::forced;
    }
    if (const auto ignored = own_rules_.verdict(path, is_directory)) {
      return *ignored ? Verdict::refused : Verdict::taken;
    }
    if (parent == Verdict::refused) return Verdict::refused;
    if (!is_directory && tracked_.contains(path)) return Verdict::taken;
    if (entry.name == ".git") return parent;
    return parent == Verdict::ignored || git_rules_.verdict(path, is_directory).value_or(false)
               ? Verdict::ignored
               : Verdict::taken;
  }

  bool visit(const WalkEntry& entry) {
    verdicts_.resize(static_cast<std::size_t>(std::ranges::count(entry.path, '/')) + 1);
    const mode_t mode = entry.status.st_mode;
    const bool is_directory = S_ISDIR(mode);
    const bool is_copyable = is_directory || S_ISREG(mode) || S_ISLNK(mode) || S_ISFIFO(mode);
    const bool barred = !is_copyable || exclude_.verdict(entry.path, is_directory).value_or(false) ||
                        join_path(root_, entry.path) == cubby_home_;
    const Verdict verdict = barred ? Verdict::refused : judge(entry, verdicts_.back());

    // A directory that is left out is still entered for the sake of something in it that is not.
    const bool holds_wanted = !barred && is_directory && entry.name != ".git" &&
                              (include_.reaches_into(entry.path) ||
                               (verdict == Verdict::ignored && tracked_.contains(for_git(entry.path))));
    const bool wanted = verdict == Verdict::taken || verdict == Verdict::forced;
    if (!wanted && !holds_wanted) return leave_out(entry);
    if (verdict == Verdict::taken && !tracked_.contains(for_git(entry.path)) && entry.name != ".git" &&
        !own_rules_.verdict(for_git(entry.path), is_directory).has_value() &&
        committed_rules_.verdict(for_git(entry.path), is_directory).value_or(false)) {
      skip_in_merges(entry.path);
      uncommitted_.push_back(entry.path + (is_directory ? "/" : ""));
      return false;
    }
    if (entry.name == ".git") {
      has_history_ = has_history_ || entry.path == ".git";
      if (!with_repositories_) return false;
      const auto repository = GitRepository::at(dir_name(join_path(root_, entry.path)));
      if (!repository) return leave_out(entry);
      visitor_.on_repository(*repository, entry.path);
      has_history_ = true;
      return false;
    }

    // A repository by another name has credentials too, and one that came from a sandbox could lead git to
    // any other. One that is tracked is a test's data.
    if (is_directory && !tracked_.contains(for_git(entry.path))) {
      if (const auto repository = GitRepository::bare(join_path(root_, entry.path))) {
        skip_in_merges(entry.path);
        if (verdict != Verdict::forced) return leave_out(entry);
        if (with_repositories_) visitor_.on_repository(*repository, entry.path);
        return false;
      }
    }

    if (wanted) visitor_.on_file(entry);
    if (wanted && S_ISREG(mode) && looks_secret(entry.name)) secrets_.push_back(entry.path);
    if (is_directory) {
      verdicts_.push_back(verdict);
      read_rules(in_context(entry.path, [&] { return open_dir(entry.parent, entry.name); }).get(),
                 entry.path);
    }
    return true;
  }

  // What is missing from the archive would otherwise count as deleted.
  void skip_in_merges(const std::string& path) {
    excluded_ += '/';
    for (const char byte : path)
      excluded_ += byte == '\n' ? "?" : fmt::format("{}{}", byte == '/' ? "" : "\\", byte);
    excluded_ += '\n';
  }

  bool leave_out(const WalkEntry& entry) {
    left_out_.push_back(entry.path + (S_ISDIR(entry.status.st_mode) ? "/" : ""));
    if (tracked_.contains(for_git(entry.path))) tracked_left_out_.push_back(left_out_.back());
    return false;
  }

  std::string root_;
  std::string cubby_home_;
  bool with_repositories_;
  bool heeds_commits_;
  Visitor visitor_;
  std::string included_;
  std::string excluded_;
  std::string outer_rules_;
  tree::IgnoreRules include_;
  tree::IgnoreRules exclude_;
  tree::IgnoreRules own_rules_;
  tree::IgnoreRules git_rules_;
  tree::IgnoreRules committed_rules_;
  std::vector<std::string> uncommitted_;
  bool any_case_ = false;
  std::set<std::string> tracked_;  // and the directories above them
  std::vector<Verdict> verdicts_;  // of the directories above the present entry
  std::vector<std::string> left_out_;
  std::vector<std::string> tracked_left_out_;
  bool has_history_ = false;
  std::vector<std::string> secrets_;
};

void select_context(const std::string& directory, const tree::DockerIgnore& rules,
                    const Selection::Visitor& visitor) {
  const auto home = stat_at(AT_FDCWD, home::path(), 0);
  walk(open_dir(AT_FDCWD, directory).get(), [&](const WalkEntry& entry) {
    if (home && home->st_ino == entry.status.st_ino && home->st_dev == entry.status.st_dev) return false;
    if (rules.ignores(entry.path)) return S_ISDIR(entry.status.st_mode) && rules.may_spare_within(entry.path);
    visitor.on_file(entry);
    return true;
  });
}

ProjectListing select(const Project& project, Selection::Visitor visitor) {
  try {
    if (project.docker_ignore) {
      select_context(project.directory, tree::DockerIgnore(*project.docker_ignore), visitor);
      return {};
    }
    return Selection(project, std::move(visitor)).run();
  } catch (const Error& error) {
    if (error.os_error() != EACCES) throw;
    fail(error.code(), "{}; {} leaves it out", error.what(),
         project.docker_ignore ? ".dockerignore" : "--exclude or .cubbyignore");
  }
}

}  // namespace

std::string stamp_of(const struct stat& status) {
  return fmt::format("{:x} {:x} {:x} {:x}", status.st_dev, status.st_ino, status.st_size,
                     nanoseconds(status.st_ctim));
}

ProjectListing list_project(const Project& project) {
  std::string facts = fmt::format("{} {}", version(), project.with_repositories);
  std::int64_t newest = 0;
  std::map<std::string, std::string> stamps;
  const auto note = [&](const std::string& path, const struct stat& status) {
    // A directory's time changes with the ignored files in it, and git's with every lock.
    const std::string stamp = S_ISDIR(status.st_mode) ? std::to_string(status.st_mode) : stamp_of(status);
    facts.append(path).append(1, '\0').append(stamp).append(1, '\0');
    if (!S_ISDIR(status.st_mode)) newest = std::max(newest, nanoseconds(status.st_ctim));
    if (!project.with_repositories) stamps[path] = stamp;
  };
  ProjectListing listing =
      select(project, {.on_file = [&](const WalkEntry& entry) { note(entry.path, entry.status); },
                       .on_repository =
                           [&](const GitRepository& repository, const std::string& path) {
                             repository.each_source([&](const std::string& name, const struct stat& status) {
                               note(join_path(path, name), status);
                             });
                           }});
  listing.stamps = std::move(stamps);
  // The files are read after this, and only once the clock has moved on would a later change show in a stamp.
  constexpr std::int64_t kSecond = 1'000'000'000;
  if (await_clock_tick(newest % kSecond == 0 ? newest + 2 * kSecond : newest)) {
    listing.key = fmt::format("{}-{:x}", fingerprint(facts), facts.size());
  }
  return listing;
}

void pack_project(const Project& project, const Sink& sink) {
  tree::TarWriter tar(sink);
  select(project,
         {.on_file =
              [&](const WalkEntry& entry) { tar.add(entry.parent, entry.name, entry.status, entry.path); },
          .on_repository = [&](const GitRepository& repository,
                               const std::string& path) { repository.pack(tar, path); }});
  tar.finish();
}

}  // namespace cubby::cli
