// What a client and the daemon agree on about the variables that go with a bucket.
#pragma once

#include <algorithm>
#include <array>

namespace cubby::wire {

// If they do not, the daemon uses its own.
template <typename Variables>
bool name_credentials(const Variables& variables) {
  constexpr std::array kSources{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE",
                                "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SHARED_CREDENTIALS_FILE"};
  return std::ranges::any_of(kSources, [&](const char* name) { return variables.contains(name); });
}

}  // namespace cubby::wire
