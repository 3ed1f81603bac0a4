#include "guest/determinism/vdso.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/user.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include <fmt/core.h>

#include "base/fd.hpp"

// int clock_gettime(clockid_t edi, timespec* rsi), as data. The loan's address follows it.
asm(R"(
  .pushsection .rodata
cubby_vdso_code:
  endbr64
  cmp $1, %edi                  # CLOCK_MONOTONIC
  jne 1f
  mov cubby_vdso_end(%rip), %rcx
  cmpl $0, 4(%rcx)              # the steady clock never shows less than 2^32
  je 1f
  mov $128, %eax                # kLoanStep
  lock xadd %rax, (%rcx)
  test $32767, %eax             # kLoanSpan
  jz 1f
  xor %edx, %edx
  mov $1000000000, %ecx
  div %rcx
  mov %rax, (%rsi)
  mov %rdx, 8(%rsi)
  xor %eax, %eax
  ret
1:
  mov $228, %eax                # SYS_clock_gettime
  syscall
  ret
cubby_vdso_end:
  .popsection
)");
// NOLINTNEXTLINE(modernize-avoid-c-arrays): only the assembler knows their sizes
extern "C" __attribute__((visibility("hidden"))) const char cubby_vdso_code[], cubby_vdso_end[];

namespace cubby::guest::determinism {
namespace {

constexpr auto kNames = std::to_array("\0__vdso_clock_gettime\0linux-vdso.so.1\0LINUX_2.6");
constexpr Elf64_Word kFunctionName = 1;
constexpr Elf64_Word kLibraryName = 22;
constexpr Elf64_Word kVersionName = 38;
constexpr Elf64_Word kVersionHash = 0x3AE'75F6;
constexpr Elf64_Half kVersion = 2;

// The least that C libraries and Go take for the kernel's.
struct Image {
  Elf64_Ehdr header;
  std::array<Elf64_Phdr, 2> segments;
  std::array<Elf64_Dyn, 10> dynamic;
  std::array<Elf64_Sym, 2> symbols;
  std::array<Elf64_Word, 5> hash;
  Elf64_Verdef version;
  Elf64_Verdaux version_name;
  std::array<Elf64_Versym, 2> versions;
  std::array<char, kNames.size()> names;
  alignas(16) std::array<char, 128> code;
};

Image make_image(std::uint64_t loan_address) {
  Image image{};
  image.header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                  .e_type = ET_DYN,
                  .e_machine = EM_X86_64,
                  .e_version = EV_CURRENT,
                  .e_phoff = offsetof(Image, segments),
                  .e_ehsize = sizeof(Elf64_Ehdr),
                  .e_phentsize = sizeof(Elf64_Phdr),
                  .e_phnum = 2};
  constexpr std::size_t kDynamic = offsetof(Image, dynamic);
  image.segments = {
      {{PT_LOAD, PF_R | PF_X, 0, 0, 0, sizeof image, sizeof image, PAGE_SIZE},
       {PT_DYNAMIC, PF_R, kDynamic, kDynamic, kDynamic, sizeof image.dynamic, sizeof image.dynamic, 8}}};
  image.dynamic = {{{DT_SONAME, {kLibraryName}},
                    {DT_HASH, {offsetof(Image, hash)}},
                    {DT_STRTAB, {offsetof(Image, names)}},
                    {DT_STRSZ, {kNames.size()}},
                    {DT_SYMTAB, {offsetof(Image, symbols)}},
                    {DT_SYMENT, {sizeof(Elf64_Sym)}},
                    {DT_VERDEF, {offsetof(Image, version)}},
                    {DT_VERDEFNUM, {1}},
                    {DT_VERSYM, {offsetof(Image, versions)}},
                    {DT_NULL, {0}}}};
  const auto size = static_cast<std::size_t>(cubby_vdso_end - cubby_vdso_code);
  image.symbols[1] = {.st_name = kFunctionName,
                      .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                      .st_shndx = 1,
                      .st_value = offsetof(Image, code),
                      .st_size = size};
  image.hash = {1, 2, 1, 0, 0};  // one bucket, which leads to the second of two symbols
  image.version = {.vd_version = VER_DEF_CURRENT,
                   .vd_ndx = kVersion,
                   .vd_cnt = 1,
                   .vd_hash = kVersionHash,
                   .vd_aux = sizeof(Elf64_Verdef)};
  image.version_name = {.vda_name = kVersionName};
  image.versions = {VER_NDX_LOCAL, kVersion};
  image.names = kNames;
  std::memcpy(image.code.data(), cubby_vdso_code, size);
  std::memcpy(image.code.data() + size, &loan_address, sizeof loan_address);
  return image;
}

}  // namespace

bool replace_vdso(pid_t process, std::uint64_t address, std::uint64_t loan_address) {
  // Only this way of writing passes over a page's protection.
  const Fd memory(::open(fmt::format("/proc/{}/mem", process).c_str(), O_WRONLY | O_CLOEXEC));
  const Image image = make_image(loan_address);
  return ::pwrite(memory.get(), &image, sizeof image, static_cast<off_t>(address)) == sizeof image;
}

}  // namespace cubby::guest::determinism
