#include "tree/ignore.hpp"

#include "base/process.hpp"
#include "support.hpp"
#include "tree/docker_ignore.hpp"

namespace cubby::tree {
namespace {

TEST(Ignore, AgreesWithGit) {
  const Scratch repository;
  if (capture({"git", "init", "-q", repository.path("")}).exit_code != 0) {
    GTEST_SKIP() << "git is not installed";
  }
  const std::vector<std::string> directories{"a", "a/b", "a/b/c", "b"};
  std::vector<std::string> paths = directories;
  for (const std::string& directory : directories) make_dir(repository.fd(), directory, 0700);
  for (const char* file : {"x.o", ".env", "#x", "!x", "x ", "a/x.o", "a/c", "a/b/x.o", "a/b/c/x.c", "b/a"}) {
    write_file(repository.fd(), paths.emplace_back(file), "");
  }

  for (const std::string rules : {"*.o",
                                  "/x.o",
                                  "a/",
                                  "a",
                                  "b/",
                                  "c/",
                                  "a/*",
                                  "a/**",
                                  "**/c",
                                  "a/**/x.*",
                                  "a/**/c/",
                                  "**",
                                  "*/x.o",
                                  "*\n!*/\n!*.c",
                                  "*.o\n!a/*.o",
                                  "x.[a-c]",
                                  "x.[!c]",
                                  "?.o",
                                  "\\#x\n\\!x",
                                  "#x",
                                  "x\\ ",
                                  "*.o  \r",
                                  "\xEF\xBB\xBF.env",
                                  "a**",
                                  "[",
                                  "/",
                                  "!"}) {
    write_file(repository.fd(), ".gitignore", rules + "\n");
    IgnoreRules ours;
    ours.add(rules);
    for (const std::string& path : paths) {
      bool ignored = false;
      for (std::string at = path; at != "."; at = dir_name(at)) {
        ignored = ignored || ours.verdict(at, is_directory(repository.fd(), at)).value_or(false);
      }
      const Captured git = capture({"git", "-C", repository.path(""), "-c", "core.excludesFile=/dev/null",
                                    "check-ignore", "--", path});
      EXPECT_EQ(ignored, git.exit_code == 0) << "rules '" << rules << "', path '" << path << "'";
    }
  }
}

TEST(Ignore, ANestedFileSpeaksOnlyOfItsOwnDirectoryAndHasTheLastWord) {
  IgnoreRules rules;
  rules.add("*.log");
  rules.add("!keep.log\n/top", "sub");
  EXPECT_EQ(rules.verdict("sub/keep.log", false), false);
  EXPECT_EQ(rules.verdict("sub2/keep.log", false), true);
  EXPECT_EQ(rules.verdict("sub/top", false), true);
  EXPECT_EQ(rules.verdict("sub/deeper/top", false), std::nullopt);
}

TEST(DockerIgnore, StartsAtTheTopAndLetsAnExceptionReachIntoADirectory) {
  const DockerIgnore rules("*.log\r\n ./build/ \n**.tmp\ndocs\n! docs/keep\n#a\n");
  for (const char* path : {"a.log", "build/x/y", "a/b/c.tmp", "docs/other"})
    EXPECT_TRUE(rules.ignores(path)) << path;
  for (const char* path : {"a/b.log", "a/build", "docs/keep/x", "#a"})
    EXPECT_FALSE(rules.ignores(path)) << path;
  EXPECT_TRUE(rules.may_spare_within("docs"));
  EXPECT_FALSE(rules.may_spare_within("build"));
}

}  // namespace
}  // namespace cubby::tree
