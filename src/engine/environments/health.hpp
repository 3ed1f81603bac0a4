// Whether a service is ready to be used.
#pragma once

#include "engine/environments/environment.hpp"

namespace cubby::engine {

enum class Check : std::uint8_t {
  is_up,  // its port answers, or its database does, which is all that its init needs
  whole,
};

// It starts the sandbox if need be. It throws when the service keeps ending, when its time is up, or when the
// environment is interrupted. `on_delay` hears once what is lacking, if that lasts some seconds.
Task<> await_health(Environment& environment, Member& member, Check check,
                    std::function<void(const std::string&)> on_delay = nullptr);

// The value of a variable in a sandbox, where its image's count too.
std::string variable_of(const sandbox::Settings& settings, const std::string& name,
                        const std::string& fallback);
// How a problem begins if it is that.
std::string nothing_listens(std::uint16_t port);

}  // namespace cubby::engine
