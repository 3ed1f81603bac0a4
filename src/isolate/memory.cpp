#include "isolate/memory.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "isolate/command.hpp"

namespace cubby::isolate {
namespace {

// A blank does not know its limit yet, so the heap starts with this one, and is given the rest when that is
// full.
constexpr std::size_t kFirstHeap = 32_MiB;

class Budget final : public v8::ArrayBuffer::Allocator {
 public:
  void* Allocate(std::size_t size) override {
    // V8 then collects garbage, and asks again.
    if (size > limit - std::min<std::size_t>(limit, used_)) {
      refused = size;
      return nullptr;
    }
    if (size == refused) refused = 0;
    used_ += size;
    return std::calloc(std::max<std::size_t>(size, 1), 1);
  }
  void* AllocateUninitialized(std::size_t size) override { return Allocate(size); }
  void Free(void* data, std::size_t size) override {
    used_ -= size;
    std::free(data);
  }

  std::size_t limit = kFirstHeap;
  std::size_t refused = 0;  // the last size that it could not give

 private:
  std::atomic<std::size_t> used_ = 0;
};

Budget& budget() {
  static Budget only;
  return only;
}

std::size_t on_full_heap(void* /*unused*/, std::size_t present, std::size_t /*first*/) {
  // The rest is for the young generation, for code and for V8 itself.
  const std::size_t most = budget().limit / 8 * 7;
  if (present >= most) run_out_of_memory();
  return most;
}

}  // namespace

void prepare_memory(v8::Isolate::CreateParams& parameters) {
  parameters.array_buffer_allocator = &budget();
  parameters.constraints.set_max_old_generation_size_in_bytes(kFirstHeap);
  parameters.constraints.set_max_young_generation_size_in_bytes(24_MiB);
}

void watch_memory(v8::Isolate* isolate) {
  isolate->AddNearHeapLimitCallback(on_full_heap, nullptr);
  isolate->SetOOMErrorHandler(
      [](const char* /*where*/, const v8::OOMDetails& /*details*/) { run_out_of_memory(); });
  // An array that grows past what V8 can index ends so.
  v8::V8::SetFatalErrorHandler([](const char* /*file*/, int /*line*/, const char* message) {
    if (std::string_view(message).find("invalid size") != std::string_view::npos) run_out_of_memory();
  });
}

void read_memory_limit() {
  static const std::size_t limit =
      parse_number<std::size_t>(read_file_if_exists(AT_FDCWD, wire::kIsolateLimit).value_or("")).value_or(0);
  budget().limit = limit == 0 ? 512_MiB : limit;
}

bool take_refusal() {
  return std::exchange(budget().refused, 0) != 0;
}

void run_out_of_memory() {
  if (const Command* command = Command::find()) command->tell(wire::IsolateVerdict::out_of_memory);
  ::_exit(1);
}

}  // namespace cubby::isolate
