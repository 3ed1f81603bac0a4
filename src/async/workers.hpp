// Threads for work that blocks, so that the event loop never does.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

#include "async/task.hpp"

namespace cubby {

// A fixed pool. With one thread, work runs in the order in which it was given.
class Workers {
 public:
  // Background threads do not take a CPU from a running process when they wake.
  enum class Urgency : std::uint8_t { normal, background };

  explicit Workers(std::size_t threads, Urgency urgency = Urgency::normal);
  // Finishes the work that is queued.
  ~Workers();

  // Runs `work` on the pool, and gives its result or exception to the awaiting task. That task stays
  // suspended meanwhile, so `work` may refer to its variables.
  template <typename Work, typename Result = std::invoke_result_t<Work>>
  Task<Result> run(Work work) {
    if constexpr (std::is_void_v<Result>) {
      co_await execute(std::ref(work));
    } else {
      std::optional<Result> result;
      const auto store = [&] { result.emplace(work()); };
      co_await execute(std::ref(store));
      co_return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): set, or execute threw
    }
  }

  // For a thread of another pool. It blocks, and throws what `work` does.
  void run_and_wait(std::function<void()> work);

  // Queues work that nobody waits for. What it throws is logged under `name`, which must be a literal.
  void post(const char* name, std::function<void()> work);

 private:
  Task<> execute(std::function<void()> work);

  struct Pool;
  std::unique_ptr<Pool> pool_;
};

}  // namespace cubby
