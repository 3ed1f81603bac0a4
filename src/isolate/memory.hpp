// Keeps the isolate within the sandbox's memory limit.
//
// The cgroup is what enforces it. V8 is told too, so that it collects garbage before it gets there, and so
// that a script which asks for too much ends as out_of_memory where there is no cgroup. V8 cannot go on from
// that, so the process ends.
#pragma once

#include <v8.h>

namespace cubby::isolate {

// Call these in order: before V8 makes an isolate, after, and once the sandbox's files are in view.
void prepare_memory(v8::Isolate::CreateParams& parameters);
void watch_memory(v8::Isolate* isolate);
void read_memory_limit();

// Whether a buffer has been refused, since the last call.
bool take_refusal();
[[noreturn]] void run_out_of_memory();

}  // namespace cubby::isolate
