// One thing's records and loose files as a tree, so that they travel as files do, and only when they have
// changed. See docs/format.md. Every call blocks.
#pragma once

#include "fleet/contents.hpp"
#include "snapshot/plain_directory.hpp"

namespace cubby::sandbox {
class Vault;
}

namespace cubby::fleet {

// It remembers the last tree that it made, and reads only the files that have changed since.
class Packer {
 public:
  store::Pin pack(sandbox::Vault& vault, const std::string& home, const Contents& contents);
  store::Pin pack_volume(sandbox::Vault& vault, int directory);

 private:
  store::Pin keep(store::ObjectStore& objects, store::ObjectWriter& writer, const store::Entry& root);

  store::Pin last_;
  std::map<std::string, snapshot::PlainDirectory> directories_;
  snapshot::PlainDirectory volume_{snapshot::PlainDirectory::Writers::any};
};

Contents unpack_contents(const store::ObjectSource& objects, const store::Hash& parcel);
// The kept output of each sandbox, and the guests that its memory needs.
void unpack_files(const store::ObjectSource& objects, const store::Hash& parcel, const Contents& contents,
                  const std::string& home);

}  // namespace cubby::fleet
