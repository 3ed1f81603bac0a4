// Undoes gzip, zstd, xz or bzip2. Every call blocks.
#pragma once

#include "base/fd.hpp"

namespace cubby::image {

// What is none of those passes through. It undoes only one, since each more would multiply the work that a
// few bytes can ask for.
Source decompressed(Source source);

// Reads `source` on a thread of its own, a little ahead. Its failure is thrown in its turn.
Source read_ahead(Source source);

}  // namespace cubby::image
