#include "tree/archive_input.hpp"

#include <archive.h>

#include "base/error.hpp"
#include "base/units.hpp"

namespace cubby::tree {

ArchiveInput::ArchiveInput(Source source, const char* what, const std::function<void(archive*)>& prepare)
    : source_(std::move(source)),
      what_(what),
      buffer_(64_KiB),
      archive_(archive_read_new(), archive_read_free) {
  prepare(get());
  expect(archive_read_open(get(), this, nullptr, refill, nullptr));
}

// An exception may not pass through libarchive's C frames, so it waits in `failure_`.
ssize_t ArchiveInput::refill(archive* /*unused*/, void* context, const void** data) {
  auto* self = static_cast<ArchiveInput*>(context);
  try {
    *data = self->buffer_.data();
    return static_cast<ssize_t>(self->source_(self->buffer_));
  } catch (...) {
    self->failure_ = std::current_exception();
    return -1;
  }
}

std::int64_t ArchiveInput::expect(std::int64_t result) const {
  if (failure_) std::rethrow_exception(failure_);
  if (result >= ARCHIVE_OK || result == ARCHIVE_WARN) return result;
  const char* reason = archive_error_string(get());
  fail(Errc::invalid_argument, "cannot read {}: {}", what_, reason != nullptr ? reason : "it is damaged");
}

}  // namespace cubby::tree
