// For processors whose registers and system calls the tracer does not know.
#include "guest/determinism/tracer.hpp"

namespace cubby::guest::determinism {

std::unique_ptr<Tracer> make_tracer(const wire::Determinism& /*terms*/) {
  fail(Errc::unsupported, "deterministic sandboxes need an x86-64 host; --record works on any");
}

}  // namespace cubby::guest::determinism
