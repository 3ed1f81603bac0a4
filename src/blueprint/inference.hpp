// What a blueprint leaves unsaid. Each conclusion is noted in its service, and none overrules what is
// written.
#pragma once

#include "blueprint/read.hpp"

namespace cubby::blueprint {

// From the addresses in the services' variables and commands: start order, ports, and a database's account.
void infer_from_addresses(Reading& reading);
// From the image that the service has turned out to have.
void infer_from_image(Service& service, const image::Config& config);

// The services by which `from` depends on `to`, ending with that. Empty if it does not.
Words chain_between(const std::vector<Service>& services, const std::string& from, const std::string& to);

}  // namespace cubby::blueprint
