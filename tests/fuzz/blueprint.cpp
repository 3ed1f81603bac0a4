// A blueprint, an OpenAPI document and requests to its mock, with a form feed after each.
#include "base/text.hpp"
#include "blueprint/read.hpp"
#include "fuzz.hpp"
#include "mock/bundle.hpp"
#include "mock/mock.hpp"

namespace cubby {

void fuzz(std::string_view input) {
  const std::vector<std::string_view> parts = split(input, '\f');
  const std::string document(parts.size() > 1 ? parts[1] : "");
  const blueprint::Reading reading = blueprint::read({.text = std::string(parts[0]),
                                                      .files = {{"api.yaml", document}},
                                                      .is_confined = true,
                                                      .has_variables = false});
  for (const blueprint::Problem& problem : reading.errors)
    require(problem.place.line > 0 && is_utf8(problem.message));

  refusal_is_fine([&] {
    const mock::Spec spec(mock::to_text(mock::parse_file("api.yaml", document)));
    mock::State state;
    for (std::size_t index = 2; index < std::min<std::size_t>(parts.size(), 8); ++index) {
      const auto [line, body] = cut(parts[index], '\n');
      const auto [method, target] = cut(line, ' ');
      const http::Head head{
          .method = std::string(method),
          .target = std::string(target),
          .headers = {{"Content-Type",
                       body.starts_with('{') ? "application/json" : "application/x-www-form-urlencoded"}}};
      const mock::Reply reply = mock::answer(spec, {.is_stateful = index != 2}, state, head, body);
      require(reply.status >= 200 && reply.status < 600);
      // Each of these has taken all the work that is allowed.
      if (reply.status == 413 || reply.status == 500) return;
    }
  });
}

}  // namespace cubby
