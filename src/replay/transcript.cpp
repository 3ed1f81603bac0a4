#include "replay/transcript.hpp"

namespace cubby::replay {

void Digester::add(std::string_view data) {
  hasher_.add(data);
  size_ += data.size();
}

void Transcript::add(wire::StreamId stream, std::string_view data) {
  const bool is_out = stream == wire::StreamId::out;
  (is_out ? out_ : err_).add(data);
  std::string& kept = is_out ? out : err;
  kept += data.substr(0, kKept - kept.size());
}

Outcome Transcript::finish(const store::JobRecord& job, const std::optional<wire::Exit>& exit) {
  Outcome outcome{.status = job.status,
                  .exit_code = static_cast<std::uint32_t>(job.exit_code),
                  .duration_us = job.duration_us,
                  .out = out_.finish(),
                  .err = err_.finish(),
                  .was_parallel = exit && exit->was_parallel};
  for (const store::Denial& denial : job.denials) {
    if (!denial.was_allowed) outcome.denied.push_back(denial.target);
  }
  return outcome;
}

}  // namespace cubby::replay
