#pragma once

#include "blueprint/reader.hpp"

namespace cubby::blueprint {

// Fills in a service, which has its name already if that is a key in the blueprint.
void read_service(Reader& reader, const Node& node, Service& service);
// Nothing if it is switched off.
std::optional<Mock> read_mock(Reader& reader, const Node& node);

}  // namespace cubby::blueprint
