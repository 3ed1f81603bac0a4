// What a sandbox may ask of the kernel.
#pragma once

#include <cstdint>
#include <string>

namespace cubby::isolation {

enum class Confinement : std::uint8_t {
  standard,
  // For a sandbox whose files on a shared directory belong to one of the host's users, perhaps root. It
  // cannot make a program that would run with that user's powers: no setuid or setgid bits, no file
  // capabilities.
  no_privileged_files,
};

// A BPF program. Calls that are not on its list fail with ENOSYS, and those of another architecture kill.
// Each is compiled once.
const std::string& syscall_filter(Confinement confinement);

// For a runtime that brings its own filter: it forbids only what Confinement::no_privileged_files does.
std::string compile_privileged_file_filter();

// A second program, which holds every rename until its listener has answered.
std::string compile_rename_filter();

// For QEMU, which opens the file of a machine's memory for writing even when it maps that privately. Machines
// share such a file, so that one kind of open gets stdin instead, which is the file, open for reading.
std::string compile_memory_file_filter();

// A bit for each capability that the sandbox's root has in its own namespaces.
std::uint64_t kept_capabilities(Confinement confinement);

}  // namespace cubby::isolation
