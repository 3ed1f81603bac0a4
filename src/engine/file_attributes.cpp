#include "engine/file_attributes.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "base/fs.hpp"
#include "base/text.hpp"

namespace cubby::engine {
namespace {

// Empty if it is gone, or is only in the sandbox's memory. It is never opened for reading.
Fd find(int root, const std::string& path) {
  try {
    return open_in_root(root, path, O_PATH);
  } catch (const Error&) {
    return {};
  }
}

std::vector<std::string> names_of(const Fd& file, std::string_view prefix) {
  std::string list(XATTR_LIST_MAX, '\0');
  list.resize(static_cast<std::size_t>(
      std::max<ssize_t>(::listxattr(fd_path(file.get()).c_str(), list.data(), list.size()), 0)));
  std::vector<std::string> names;
  for (const std::string_view name : split(list, '\0')) {
    if (name.starts_with(prefix)) names.emplace_back(name);
  }
  return names;
}

Task<> with_root(Engine& engine, SandboxPtr sandbox, std::function<void(int)> work) {
  co_await sandbox->start();
  const auto run = [&, machine = sandbox->machine(), ground = sandbox->ground()] {
    work(machine->files(*engine.vault().image_of(ground)).root());
  };
  co_await engine.vault().workers().run(run);
}

}  // namespace

Task<> read_attributes(Engine& engine, SandboxPtr sandbox, std::string prefix,
                       std::vector<wire::FileInfo>& files) {
  const std::function<void(int)> read = [&](int root) {
    std::string value(XATTR_SIZE_MAX, '\0');
    std::size_t room = 32_MiB;
    for (wire::FileInfo& info : files) {
      const Fd file = find(root, info.path);
      for (const std::string& name : names_of(file, prefix)) {
        const ssize_t size = ::getxattr(fd_path(file.get()).c_str(), name.c_str(), value.data(),
                                        std::min(value.size(), room + 1));
        if (size < 0 || name.size() + static_cast<std::size_t>(size) > room) continue;
        room -= name.size() + static_cast<std::size_t>(size);
        info.attributes.push_back({.name = name, .value = value.substr(0, static_cast<std::size_t>(size))});
      }
    }
  };
  co_await with_root(engine, std::move(sandbox), read);
}

Task<> replace_attributes(Engine& engine, SandboxPtr sandbox, std::string path, std::string prefix,
                          std::vector<wire::Attribute> attributes) {
  const std::function<void(int)> write = [&](int root) {
    const Fd file = find(root, path);
    if (!file && !attributes.empty()) fail(Errc::unsupported, "{} can have no attributes", path);
    const std::string reached = fd_path(file.get());
    for (const std::string& old : names_of(file, prefix))
      check(::removexattr(reached.c_str(), old.c_str()), "remove an attribute of {}", path);
    for (const auto& [name, value] : attributes) {
      check(::setxattr(reached.c_str(), (prefix + name).c_str(), value.data(), value.size(), 0),
            "set the attribute {} of {}", name, path);
    }
  };
  co_await with_root(engine, std::move(sandbox), write);
}

}  // namespace cubby::engine
