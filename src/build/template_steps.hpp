// The steps of a template. Unlike a Dockerfile's, they may lie on the host image, whose files are in no tree,
// so every change to files is a command.
#pragma once

#include "build/library.hpp"

namespace cubby::build {

struct TemplateStep {
  enum class Kind : std::uint8_t {
    run,        // a shell line, and perhaps a user
    copy,       // a pattern among `files`, a destination, and perhaps an owner and an octal mode
    env,        // names and values in turn
    directory,  // a path
    user,       // a name
  };

  Kind kind = Kind::run;
  std::vector<std::string> arguments;
  store::Pin files;
  bool is_forced = false;  // it and all after it are done though they are cached
};

// What a sandbox starts with.
struct Mould {
  store::Pin tree;
  sandbox::Settings settings;
  snapshot::LayerCache::Lease layers;
};

// `surroundings` has the network and the limits of its commands.
Task<> do_step(Library& library, Order order, const sandbox::Settings& surroundings, TemplateStep step,
               bool single_id, Mould& mould);

sandbox::Command login_shell(std::string line);

}  // namespace cubby::build
