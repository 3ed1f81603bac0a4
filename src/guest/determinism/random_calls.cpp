// The kernel's sources of random bytes. Each process has a stream of its own, so what it gets does not depend
// on what others take meanwhile.
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include <algorithm>

#include "base/fs.hpp"
#include "guest/determinism/job.hpp"
#include "guest/determinism/vdso.hpp"

namespace cubby::guest::determinism {
namespace {

constexpr std::size_t kChunk = 64_KiB;
// The kernel too gives no more than this at once.
constexpr std::size_t kMostAtOnce = 32_MiB - 1;

void fill(Call& call, std::uint64_t address, std::size_t size) {
  for (std::size_t done = 0; done < size; done += kChunk) {
    call.write(address + done, call.thread.group->random.take(std::min(kChunk, size - done)));
  }
}

void on_getrandom(Call& call) {
  const std::size_t size = std::min<std::size_t>(call.argument(1), kMostAtOnce);
  fill(call, call.argument(0), size);
  call.answer(static_cast<long>(size));
}

bool is_random_device(int dir, const std::string& path) {
  struct stat status{};
  return ::fstatat(dir, path.c_str(), &status, 0) == 0 && S_ISCHR(status.st_mode) &&
         (status.st_rdev == makedev(1, 8) || status.st_rdev == makedev(1, 9));
}

void fill_vector(Call& call) {
  auto left = static_cast<std::size_t>(call.result());
  for (std::uint64_t at = call.argument(1); left > 0; at += sizeof(iovec)) {
    const auto part = call.get<iovec>(at);
    const std::size_t size = std::min(left, part.iov_len);
    fill(call, reinterpret_cast<std::uint64_t>(part.iov_base), size);
    left -= size;
  }
}

}  // namespace

void look_for_random_device(Call& call) {
  const Fd fds = open_dir(AT_FDCWD, fmt::format("/proc/{}/fd", call.thread.id));
  const bool has_one = std::ranges::any_of(
      list_dir(fds.get()), [&](const std::string& fd) { return is_random_device(fds.get(), fd); });
  if (std::exchange(call.thread.group->has_random_device, has_one) || !has_one) return;
  // The other threads must stop once, to be let go in the new way.
  for (const auto& [id, thread] : call.job.threads) {
    if (thread.group == call.thread.group && id != call.thread.id)
      ::ptrace(PTRACE_INTERRUPT, id, nullptr, nullptr);
  }
}

void watch_random_device(Call& call) {
  const auto reads_device = [&](std::size_t index) {
    return is_random_device(AT_FDCWD, call.locate(call.int_argument(index)));
  };
  const bool is_entry = call.result() == -ENOSYS;
  switch (call.number()) {
    case SYS_read:
    case SYS_pread64:
      if (call.result() > 0 && reads_device(0))
        fill(call, call.argument(1), static_cast<std::size_t>(call.result()));
      return;
    case SYS_readv:
    case SYS_preadv:
    case SYS_preadv2:
      if (call.result() > 0 && reads_device(0)) fill_vector(call);
      return;
    case SYS_splice:
    case SYS_sendfile:
      // Programs take this to mean that they must read.
      if (is_entry && reads_device(call.number() == SYS_splice ? 0 : 1)) call.answer(-EINVAL);
      return;
    case SYS_close:
    case SYS_close_range:
    case SYS_dup2:
    case SYS_dup3:
      if (!is_entry) look_for_random_device(call);
      return;
    default:
      return;
  }
}

void prepare_program(Call& call) {
  // The stack holds argc, the arguments, a zero, the environment, a zero, and then the auxiliary vector.
  std::uint64_t page_at = 0;
  std::string page;
  const auto word_at = [&](std::uint64_t address) {
    if (address - address % PAGE_SIZE != page_at) {
      page_at = address - address % PAGE_SIZE;
      page = call.read(page_at, PAGE_SIZE);
    }
    std::uint64_t word = 0;
    std::memcpy(&word, page.data() + address % PAGE_SIZE, sizeof word);
    return word;
  };
  std::uint64_t at = call.stack() + 8 * (word_at(call.stack()) + 2);
  while (word_at(at) != 0) at += 8;
  std::map<std::uint64_t, std::uint64_t> places;  // by type
  for (at += 8; word_at(at) != AT_NULL; at += sizeof(Elf64_auxv_t)) places[word_at(at)] = at;
  fill(call, word_at(places[AT_RANDOM] + 8), 16);

  // The flags are zero, and nobody reads them.
  const std::uint64_t loan_address = places[AT_FLAGS] + 8;
  const std::uint64_t vdso = places[AT_SYSINFO_EHDR];
  const bool is_replaced = vdso != 0 && replace_vdso(call.thread.id, word_at(vdso + 8), loan_address);
  if (vdso != 0 && !is_replaced) call.put(vdso, std::uint64_t{AT_IGNORE});
  call.thread.group->loan_address = is_replaced ? loan_address : 0;
  if (call.thread.group->has_random_device) look_for_random_device(call);
}

std::vector<Rule> random_rules() {
  return {{SYS_getrandom, on_getrandom}};
}

}  // namespace cubby::guest::determinism
