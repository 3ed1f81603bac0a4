// A vDSO of our own, written over the kernel's, through which the real clock could be read unseen.
//
// It has one function, clock_gettime, which makes the system call unless it has a loan of the steady clock.
// Python 3.11, for one, reads that clock whenever it takes a lock, and a stop for each would double its time.
// A loan is one word of the process's memory: the next reading, or zero.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace cubby::guest::determinism {

// Readings are this far apart, and the loan ends at a multiple of its span. Both are in nanoseconds.
constexpr std::uint64_t kLoanStep = 128;
constexpr std::uint64_t kLoanSpan = 32768;

// False if the kernel does not let us.
bool replace_vdso(pid_t process, std::uint64_t address, std::uint64_t loan_address);

}  // namespace cubby::guest::determinism
