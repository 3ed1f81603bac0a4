// Whether a service is ready to be used.
#pragma once

#include "engine/environments/environment.hpp"

namespace cubby::engine {

enum class Check : std::uint8_t {
  is_up,  // its port answers, or its database does, which is all that its init needs
  whole,
};

struct Wait {
  Check check = Check::whole;
  // Hears once what is lacking, if that lasts some seconds.
  std::function<void(const std::string&)> on_delay;
  std::function<bool()> is_given_up = [] { return false; };
};

// It starts the sandbox if need be. It throws when the service keeps ending or is stopped, when its time is
// up, and when the environment is interrupted.
Task<> await_health(Environment& environment, Member& member, Wait wait);
// One try, on a sandbox that is awake. It gives what is lacking, or else nothing.
Task<std::string> probe(SandboxPtr sandbox, const ServicePlan& plan, Check check);

// The value of a variable in a sandbox, where its image's count too.
std::string variable_of(const sandbox::Settings& settings, const std::string& name,
                        const std::string& fallback);
// How a problem begins if it is that.
std::string nothing_listens(std::uint16_t port);

}  // namespace cubby::engine
