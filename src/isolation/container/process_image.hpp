// Mends CRIU's image of the processes.
//
// CRIU can rebuild an orphan's session only if its parent is pid 1, and here it is a shepherd. So a session
// that has lost its leader, and with that any terminal, joins the shepherd's. An orphan of any other session
// goes to pid 1.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cubby::isolation {

// Takes and gives the contents of pstree.img.
std::string rehome_orphans(std::string_view image);

// CRIU refuses to restore if an open file has another size or mode, as those of the host may by then. This
// takes and gives the contents of files.img, less those facts about what is beneath `directories`.
std::string allow_changes(std::string_view image, const std::vector<std::string>& directories);

}  // namespace cubby::isolation
