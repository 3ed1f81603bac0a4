// Where the daemon may connect on an owner's behalf. The addresses are vetted as the gateway vets them.
#pragma once

#include "gateway/policy.hpp"
#include "gateway/proxies.hpp"
#include "gateway/reach.hpp"
#include "image/web.hpp"

namespace cubby::build {

// Both block, and throw if there is none.
image::Way way_to(const Url& url, gateway::Reach reach, const gateway::Proxies& proxies);
// Only where these rules would let a sandbox go.
image::Way way_under(const std::vector<gateway::Rule>& rules, const Url& url,
                     const gateway::Proxies& proxies);

}  // namespace cubby::build
