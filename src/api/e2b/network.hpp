// E2B's way to say what a sandbox may reach. It can only narrow what the key may allow.
#pragma once

#include "api/e2b/loan.hpp"

namespace cubby::api::e2b {

// All that the key may allow.
sandbox::NetworkSettings network_of_key(const Tenant& tenant, std::vector<Cidr> except = {});
// From the members of `network` that concern the way out. `loan` is told what they were.
sandbox::NetworkSettings read_egress(const Call& call, JsonInput& network, bool has_internet, Loan& loan);
// After its key has been given other rules.
Task<> hold_to_policy(engine::Engine& engine, Tenant tenant);
void read_ingress(JsonInput& network, Loan& loan);
Json network_view(const Call& call, const Lent& lent);

}  // namespace cubby::api::e2b
