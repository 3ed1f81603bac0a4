#pragma once

namespace cubby::isolate {

// Adds a filter to the container's, for every thread. From then on the process can start no other, signal or
// trace none, and load no library, so a script that writes one has no way to have it run.
void confine();

}  // namespace cubby::isolate
