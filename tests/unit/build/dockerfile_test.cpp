#include "build/dockerfile/builder.hpp"
#include "build/dockerfile/syntax.hpp"
#include "support.hpp"

namespace cubby::build {
namespace {

std::string expanded(std::string_view word,
                     const Variables& variables = {{"PATH", "/a/b/c.tar.gz"}, {"EMPTY", ""}}) {
  Effort effort;
  return expand(word, variables, '\\', effort);
}

TEST(DockerfileWords, ExpandAsAShellWould) {
  for (const auto& [word, value] :
       std::map<std::string, std::string>{{"${NONE-x}${EMPTY-y}${EMPTY:-z}", "xz"},
                                          {"${NONE+x}${EMPTY+y}${EMPTY:+z}", "y"},
                                          {"${NONE:-${EMPTY:-\"a }\"}}", "a }"},
                                          {"${PATH#*/} ${PATH##*/}", "a/b/c.tar.gz c.tar.gz"},
                                          {"${PATH%.*} ${PATH%%.*}", "/a/b/c.tar /a/b/c"},
                                          {"${PATH/a/x} ${PATH//a}", "/x/b/c.tar.gz //b/c.tr.gz"},
                                          {R"('$PATH' \$PATH "\$\a" $ $1)", R"($PATH $PATH $\a $ )"}}) {
    EXPECT_EQ(expanded(word), value) << word;
  }
}

TEST(DockerfileWords, RefuseWhatWouldGrowWithoutBound) {
  std::string nested;
  for (int depth = 0; depth < 1000; ++depth) nested += "${A:-";
  EXPECT_THAT(error_of([&] { expanded(nested); }), HasSubstr("nested"));
  const Variables large{{"A", std::string(600'000, 'a')}};
  EXPECT_THAT(error_of([&] { expanded("$A$A", large); }), HasSubstr("expands to more"));
  EXPECT_THAT(error_of([&] { expanded("${A//b/c}", large); }), HasSubstr("takes too long"));
  const auto many_words = [&] {
    Effort effort;
    for (int count = 0; count < 1000; ++count) expand("${U:+$A}", large, '\\', effort);
  };
  EXPECT_THAT(error_of(many_words), HasSubstr("takes too long"));
}

TEST(Dockerfile, KeepsTheLineOnWhichEachInstructionStarts) {
  const Dockerfile file =
      Dockerfile::parse("# syntax=docker/dockerfile:1\n\nfrom a\nRUN <<A \\\n x\nFROM\nA\nCMD [\"a\"]\n");
  ASSERT_EQ(file.instructions.size(), 3);
  EXPECT_EQ(file.instructions[1].line, 4);
  EXPECT_EQ(file.instructions[1].documents.at(0).text, "FROM\n");
  EXPECT_EQ(file.instructions[2].line, 8);
  EXPECT_EQ(file.instructions[2].list, std::vector<std::string>{"a"});
}

TEST(Dockerfile, NeedsOnlyTheImagesOfTheStagesThatLeadToItsTarget) {
  BuildRequest request{
      .dockerfile = "ARG V=1\nFROM a:$V AS x\nFROM b AS y\nFROM x AS z\nCOPY --from=c / /\nFROM y\n",
      .arguments = {{"V", "2"}}};
  EXPECT_THAT(images_needed(request), ElementsAre("b:latest"));
  request.target = "Z";
  EXPECT_THAT(images_needed(request), ElementsAre("a:2", "c:latest"));
  request.dockerfile = "FROM a\nCOPY --from=z / /\nFROM a AS z\n";
  EXPECT_THAT(error_of([&] { images_needed(request); }), HasSubstr("no earlier one"));
}

}  // namespace
}  // namespace cubby::build
