#include "async/workers.hpp"

#include <sched.h>

#include <future>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/log.hpp"

namespace cubby {

namespace asio = boost::asio;

struct Workers::Pool : asio::thread_pool {
  using asio::thread_pool::thread_pool;
};

Workers::Workers(std::size_t threads, Urgency urgency) {
  // Threads inherit the policy of the one that starts them.
  const sched_param priority{};
  const bool lowers = urgency == Urgency::background && ::sched_getscheduler(0) == SCHED_OTHER;
  if (lowers) ::sched_setscheduler(0, SCHED_BATCH, &priority);
  pool_ = std::make_unique<Pool>(threads);
  if (lowers) ::sched_setscheduler(0, SCHED_OTHER, &priority);
}

Workers::~Workers() {
  pool_->join();
}

void Workers::run_and_wait(std::function<void()> work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
  std::future<void> done = task->get_future();
  post("work that is waited for", [task] { (*task)(); });
  done.get();
}

void Workers::post(const char* name, std::function<void()> work) {
  asio::post(pool_->get_executor(), [name, work = std::move(work)] {
    try {
      work();
    } catch (const std::exception& error) {
      log::failure(name, error);
    }
  });
}

Task<> Workers::execute(std::function<void()> work) {
  std::exception_ptr failure;
  const auto start = [&](auto resume) {
    asio::post(pool_->get_executor(), [&, resume = std::move(resume)]() mutable {
      try {
        work();
      } catch (...) {
        failure = std::current_exception();
      }
      asio::post(event_loop(), std::move(resume));
    });
  };
  co_await asio::async_initiate<const asio::use_awaitable_t<>, void()>(start, asio::use_awaitable);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cubby
