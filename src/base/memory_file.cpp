#include "base/memory_file.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "base/fs.hpp"

namespace cubby {

Fd memory_file(std::string_view contents) {
  Fd file(check(::memfd_create("buffer", MFD_CLOEXEC), "create a buffer"));
  write_at(file.get(), 0, contents, "a buffer");
  return file;
}

}  // namespace cubby
