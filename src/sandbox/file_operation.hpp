#pragma once

#include <functional>
#include <memory>
#include <string>

#include "async/bridge.hpp"
#include "sandbox/guest_task.hpp"

namespace cubby::sandbox {

struct FileRequest {
  wire::Operation operation = wire::Operation::read;
  std::string path;  // a relative one starts at /workspace
  std::vector<std::string> options;
  std::string user = "root";
  bool overrides_permissions = false;
};

// A file operation that runs in the guest. Destroying it before its end aborts it.
class FileOperation {
 public:
  FileOperation(std::shared_ptr<GuestTask> task, std::function<Task<>()> check_disk)
      : task_(std::move(task)), cursor_(task_, 0), check_disk_(std::move(check_disk)) {}
  ~FileOperation();

  // The next part of its output; empty at the end. Throws if it has failed.
  Task<std::string> read();
  // Throws if there is more than that.
  Task<std::string> read_all(std::size_t limit);
  // Makes read() return as if at the end.
  void cancel();

  // For those that have no output. Both wait for the end, and throw if it has failed.
  Task<> finish();
  Task<> upload(Upload source);
  Task<> upload_all(std::string contents);

 private:
  void check_outcome() const;

  std::shared_ptr<GuestTask> task_;
  GuestTask::Cursor cursor_;
  std::function<Task<>()> check_disk_;
  std::uint64_t offset_ = 0;
  bool cancelled_ = false;
};

}  // namespace cubby::sandbox
