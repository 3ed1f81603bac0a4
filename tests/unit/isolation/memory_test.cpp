// What saved memory needs before it can be restored.
#include "isolation/container/process_image.hpp"
#include "isolation/programs.hpp"
#include "support.hpp"

namespace cubby::isolation {
namespace {

struct Process {
  char pid;
  char parent;
  char session;
};

std::string image_of(const std::vector<Process>& processes) {
  std::string image = "twomagic";
  for (const Process& one : processes) {
    image += {10, 0, 0, 0, 8, one.pid, 16, one.parent, 24, one.pid, 32, one.session, 40, one.pid};
  }
  return image;
}

TEST(ProcessImage, ATreeWithNoOrphanIsUnchanged) {
  const std::string image = image_of({{1, 0, 1}, {2, 1, 1}, {3, 2, 3}, {4, 3, 3}});
  EXPECT_EQ(rehome_orphans(image), image);
}

TEST(ProcessImage, ASessionThatLostItsLeaderJoinsTheShepherds) {
  EXPECT_EQ(rehome_orphans(image_of({{1, 0, 1}, {2, 1, 1}, {4, 2, 3}, {5, 4, 3}})),
            image_of({{1, 0, 1}, {2, 1, 1}, {4, 2, 1}, {5, 4, 1}}));
}

TEST(ProcessImage, AnOrphanOfALivingSessionGoesToInit) {
  EXPECT_EQ(rehome_orphans(image_of({{1, 0, 1}, {2, 1, 1}, {3, 2, 3}, {5, 2, 3}})),
            image_of({{1, 0, 1}, {2, 1, 1}, {3, 2, 3}, {5, 1, 3}}));
}

TEST(ProcessImage, ADamagedOneIsRefused) {
  EXPECT_THAT(error_of([] { rehome_orphans(image_of({{1, 0, 1}}).substr(0, 15)); }), HasSubstr("cut short"));
  EXPECT_THAT(error_of([] { rehome_orphans(image_of({{1, 0, 1}, {3, 2, 1}})); }), HasSubstr("out of order"));
  EXPECT_THAT(error_of([] { rehome_orphans(image_of({{1, 0, 1}, {1, 1, 1}})); }), HasSubstr("loop"));
}

TEST(SavedCpu, NeedsItsArchitectureAndEachOfItsFeatures) {
  EXPECT_NO_THROW(require_cpu("x86_64 sse", "x86_64 avx sse"));
  EXPECT_THAT(error_of([] { require_cpu("x86_64 avx2 sse", "x86_64 avx sse"); }), HasSubstr("with avx2"));
  EXPECT_THAT(error_of([] { require_cpu("aarch64", "x86_64"); }), HasSubstr("with aarch64"));
}

}  // namespace
}  // namespace cubby::isolation
