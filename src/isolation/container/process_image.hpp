// Mends the tree of processes in CRIU's image.
//
// CRIU can rebuild an orphan's session only if its parent is pid 1, and here it is a shepherd. So a session
// that has lost its leader, and with that any terminal, joins the shepherd's. An orphan of any other session
// goes to pid 1.
#pragma once

#include <string>
#include <string_view>

namespace cubby::isolation {

// Takes and gives the contents of pstree.img.
std::string rehome_orphans(std::string_view image);

}  // namespace cubby::isolation
