// The template that E2B's code-interpreter SDKs ask for: Jupyter kernels, behind a small server.
#pragma once

#include "engine/engine.hpp"

namespace cubby::api::e2b {

constexpr const char* kInterpreterTemplate = "code-interpreter-v1";

// On that template or image, which needs Python. `surroundings` must let it reach an index of packages.
Task<> build_interpreter(engine::Engine& engine, build::Order order, std::string from,
                         sandbox::Settings surroundings);

}  // namespace cubby::api::e2b
