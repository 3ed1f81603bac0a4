#include "image/registry.hpp"
#include "support.hpp"
#include "wire/image_name.hpp"

namespace cubby::image {
namespace {

using wire::ImageName;

std::string parts_of(const std::string& text) {
  const ImageName name = ImageName::parse(text);
  EXPECT_EQ(ImageName::parse(name.text()).text(), name.text());
  return fmt::format("{} {} {} = {}", name.registry == wire::kDefaultRegistry ? "default" : name.registry,
                     name.repository, name.tag, name.text());
}

TEST(ImageName, IsReadAsDockerReadsIt) {
  const std::string usual(wire::kDefaultRegistry);
  EXPECT_EQ(parts_of("debian"), "default library/debian latest = debian:latest");
  EXPECT_EQ(parts_of("index." + usual + "/library/debian:12"), "default library/debian 12 = debian:12");
  EXPECT_EQ(parts_of("team/a__b-c.d:V_1"), "default team/a__b-c.d V_1 = team/a__b-c.d:V_1");
  EXPECT_EQ(parts_of("localhost/a"), "localhost a latest = localhost/a:latest");
  EXPECT_EQ(parts_of("Mirror:5000/a/b"), "mirror:5000 a/b latest = mirror:5000/a/b:latest");
  EXPECT_EQ(parts_of("[::1]:5000/a"), "[::1]:5000 a latest = [::1]:5000/a:latest");
  EXPECT_EQ(parts_of("localhost:5000"), "default library/localhost 5000 = localhost:5000");
  const std::string digest = "sha256:" + std::string(64, 'a');
  EXPECT_EQ(parts_of("a:1@" + digest), "default library/a 1 = a@" + digest);
}

TEST(ImageName, HasNothingThatCouldChangeAUrl) {
  for (const char* text : {"", "A", "a:", "a/", "/a", "a/../b", "a b", "a?b", "a:b/c", "a:-b", "a..b",
                           "a@sha256:00", "https://a.test/b"})
    EXPECT_THAT(error_of([&] { ImageName::parse(text); }), HasSubstr("is not an image's name")) << text;
}

TEST(Challenge, MayHaveCommasAndQuotesInItsValues) {
  const Challenge challenge =
      Challenge::parse(R"(Bearer Realm="https://a.test/?a=b", scope="r:a:pull,push",x=y,z="\"")");
  EXPECT_EQ(challenge.scheme, "bearer");
  EXPECT_EQ(challenge.parameters,
            (std::map<std::string, std::string>{
                {"realm", "https://a.test/?a=b"}, {"scope", "r:a:pull,push"}, {"x", "y"}, {"z", "\""}}));
}

}  // namespace
}  // namespace cubby::image
