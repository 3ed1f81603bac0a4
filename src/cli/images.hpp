// What other commands need of images and dependencies.
#pragma once

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/project.hpp"

namespace cubby::cli {

// Pulls it, with the caller's login, unless the daemon has it.
void ensure_image(const std::string& name);
Json pull_image(const std::string& name);
// From the options of `image build`.
Json build_image(const Arguments& arguments);

// What to leave out of a project so that its own installed packages do not cover those of --deps.
std::vector<std::string> installed_packages(const std::string& directory);
// Has the project's dependencies installed, and returns their id. `request` has what they are installed with,
// and offers the project. `near` is as in CopyOwner.
std::string install_dependencies(const Project& project, Json request, const std::string& near);

}  // namespace cubby::cli
