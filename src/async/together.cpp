#include "async/together.hpp"

namespace cubby {
namespace {

Task<> note_failure(Task<> task, std::exception_ptr& first) {
  const std::exception_ptr failure = co_await attempt(std::move(task));
  if (!first) first = failure;
}

}  // namespace

Task<> together(std::vector<Task<>> tasks) {
  std::exception_ptr first;
  TaskGroup group;
  for (Task<>& task : tasks) group.spawn("one of several tasks", note_failure(std::move(task), first));
  co_await group.join();
  if (first) std::rethrow_exception(first);
}

}  // namespace cubby
