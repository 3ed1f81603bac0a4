// Files with more than one name.
#pragma once

#include "snapshot/folder.hpp"

namespace cubby::snapshot {

// Visits `entry`, which is at `path`, or whatever is beneath it, if it has another name. It reads no other
// listing.
void each_link(const store::ObjectSource& objects, const store::Entry& entry, const std::string& path,
               const std::function<void(const std::string& path, const store::Entry&)>& visit);

// An overlay with no index splits a lower file when one of its names is written. So this brings such files
// into the upper directory of `files`, which must have just been mounted on `tree`. It stops at 1,000 names
// or 64 MiB. With `spares_programs` it leaves /usr, /bin, /sbin and /lib, where an image has many.
void join_links(const store::ObjectSource& objects, const store::Hash& tree, const tree::MountedRoot& files,
                bool spares_programs);

}  // namespace cubby::snapshot
