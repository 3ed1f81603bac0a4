#include "guest/determinism/filter.hpp"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"

namespace cubby::guest::determinism {
namespace {

using Program = std::vector<sock_filter>;

sock_filter load(std::size_t offset) {
  return {.code = BPF_LD | BPF_W | BPF_ABS, .k = static_cast<std::uint32_t>(offset)};
}

// Skips one number of instructions if the test holds, and the other if not.
sock_filter jump(unsigned test, std::uint32_t value, std::size_t if_so, std::size_t if_not) {
  return {.code = static_cast<std::uint16_t>(BPF_JMP | test | BPF_K),
          .jt = static_cast<std::uint8_t>(if_so),
          .jf = static_cast<std::uint8_t>(if_not),
          .k = value};
}

sock_filter give(std::uint32_t action) {
  return {.code = BPF_RET | BPF_K, .k = action};
}

Program verdict_for(const Rule& rule) {
  const std::size_t low = offsetof(seccomp_data, args) + sizeof(std::uint64_t) * rule.argument;
  const sock_filter trace = give(SECCOMP_RET_TRACE);
  const sock_filter allow = give(SECCOMP_RET_ALLOW);
  switch (rule.when) {
    case Rule::When::non_null:
      return {load(low), jump(BPF_JEQ, 0, 0, 2), load(low + 4), jump(BPF_JEQ, 0, 1, 0), trace, allow};
    case Rule::When::positive:
      return {load(low), jump(BPF_JEQ, 0, 2, 0), jump(BPF_JSET, 0x8000'0000, 1, 0), trace, allow};
    case Rule::When::absent:
      return {give(SECCOMP_RET_ERRNO | ENOSYS)};
    case Rule::When::always:
      break;
  }
  return {trace};
}

}  // namespace

void load_filter(std::span<const Rule> rules) {
  Program program{load(offsetof(seccomp_data, arch)), jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0),
                  give(SECCOMP_RET_ERRNO | ENOSYS), load(offsetof(seccomp_data, nr))};
  for (const Rule& rule : rules) {
    const Program verdict = verdict_for(rule);
    program.push_back(jump(BPF_JEQ, static_cast<std::uint32_t>(rule.number), 0, verdict.size()));
    program.insert(program.end(), verdict.begin(), verdict.end());
  }
  program.push_back(give(SECCOMP_RET_ALLOW));
  const sock_fprog whole{.len = static_cast<unsigned short>(program.size()), .filter = program.data()};
  check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &whole),
        "load the filter of a deterministic job");
}

}  // namespace cubby::guest::determinism
