#include "guest/file_operations.hpp"
#include "support.hpp"

namespace cubby::guest {
namespace {

TEST(Survey, DoesNotEnterTheDirectoryThatItIsToldToLeaveOut) {
  const Scratch scratch;
  make_dirs(scratch.fd(), "top/supplied/modules", 0755);
  make_dirs(scratch.fd(), "top/supplied-too/kept", 0755);
  testing::internal::CaptureStdout();
  survey(scratch.path("top"), 16, scratch.path("top/supplied"));
  const std::string records = testing::internal::GetCapturedStdout();
  EXPECT_THAT(records, HasSubstr("top/supplied-too/kept"));
  EXPECT_THAT(records, Not(HasSubstr("modules")));
}

}  // namespace
}  // namespace cubby::guest
