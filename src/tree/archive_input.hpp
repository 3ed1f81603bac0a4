// libarchive's reader, fed from a source and with our errors.
#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "base/fd.hpp"

struct archive;

namespace cubby::tree {

class ArchiveInput {
 public:
  // `what` names the input in errors. `prepare` turns formats and filters on.
  ArchiveInput(Source source, const char* what, const std::function<void(archive*)>& prepare);
  ArchiveInput(const ArchiveInput&) = delete;
  ArchiveInput& operator=(const ArchiveInput&) = delete;

  archive* get() const { return archive_.get(); }
  // Passes a result through, unless it or the source has failed.
  std::int64_t expect(std::int64_t result) const;

 private:
  static ssize_t refill(archive* unused, void* context, const void** data);

  Source source_;
  const char* what_;
  std::exception_ptr failure_;
  std::vector<char> buffer_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace cubby::tree
