// --copy: which of a directory's files go into a sandbox.
//
// The first of these that has an opinion on a path decides: --exclude, --include, .cubbyignore, being tracked
// by git, and git's ignore rules. What has none is treated as its directory is.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tree/tar_writer.hpp"

namespace cubby::cli {

struct Project {
  std::string directory;
  std::vector<std::string> include;  // in the syntax of .gitignore
  std::vector<std::string> exclude;
  bool with_repositories = true;
  // Also leaves out what the committed .gitignore files name, since an apply may have changed them.
  bool heeds_commits = false;
  // With these rules it is a build's context, and nothing else decides.
  std::optional<std::string> docker_ignore;
};

// What changes whenever a file does.
std::string stamp_of(const struct stat& status);

// What a look at the project shows, with no file read.
struct ProjectListing {
  // The same for as long as the archive would be. Empty if a file's time is too fresh to promise that.
  std::string key;
  std::vector<std::string> notes;             // for the user
  bool has_history = false;                   // `.git` is not left out
  std::map<std::string, std::string> stamps;  // by path; only without repositories
  // In the syntax of .gitignore: the rules that are not in the project's own files.
  std::string ignored;
  std::string included;
};
ProjectListing list_project(const Project& project);

// Writes the project as a tar stream.
void pack_project(const Project& project, const Sink& sink);

}  // namespace cubby::cli
