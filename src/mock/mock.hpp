// A mock of an HTTP API. A reply depends on the document, the options, the state and the request, and on
// nothing else: not on the time, nor on other mocks.
#pragma once

#include "mock/options.hpp"
#include "mock/replies.hpp"
#include "mock/state.hpp"

namespace cubby::mock {

constexpr std::size_t kMaxBody = 8_MiB;

// Puts the seed data into a state. Throws if the options do not suit the document.
State first_state(const Spec& spec, const Options& options);

// A request that is refused changes no object.
Reply answer(const Spec& spec, const Options& options, State& state, const http::Head& head,
             std::string_view body);

}  // namespace cubby::mock
