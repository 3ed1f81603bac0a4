#include "daemon/config.hpp"

#include "base/units.hpp"
#include "support.hpp"

namespace cubby::daemon {
namespace {

TEST(Config, MayBeEmptyOrHaveABomCrlfQuotesAndFlowStyle) {
  for (const char* text : {"", "# nothing\n", "---\n", "default_limits:\n"}) {
    EXPECT_EQ(parse_config(text).blanks, Config().blanks) << text;
  }
  const Config config = parse_config(
      "\xEF\xBB\xBF"
      "blanks: '0' # none\r\ndefault_limits: {memory: 1G, cpus: 0.5}\r\n");
  EXPECT_EQ(config.blanks, 0U);
  EXPECT_EQ(config.default_limits.memory, 1_GiB);
  EXPECT_EQ(config.default_limits.cpus, 0.5);
}

TEST(Config, AMistakeIsNamedByLine) {
  for (const auto& [text, complaint] : std::vector<std::pair<std::string, std::string>>{
           {"blanks: 1\nblanks: 2", "line 2: blanks is set twice"},
           {"blanks: [1]", "line 1: blanks: a single value"},
           {"blanks: -1", "'-1' is not a whole number"},
           {"\ndefault_limits:\n  memory: 1",
            "line 3: default_limits: memory: the memory limit must be at least"},
           {"blanks: 1\n\tx", "not valid YAML"},
           {"api:\n  listen: 80", "line 2: api: listen: '80' is not ADDRESS:PORT"},
           {"api:\n  names: {a: b}", "a list of values"},
           {"ingress:\n  tls_cert: /a", "both a certificate and its key"},
           {"secrets_key_file: key", "not an absolute path"},
           {"min_isolation: docker", "line 1: min_isolation"},
           {"microvm:\n  accel: fast", "line 2: microvm: accel: 'fast' is not an accelerator"},
           {"microvm: {kernel: vmlinuz}", "not an absolute path"},
           {"default_idle: soon", "line 1: default_idle"},
           {"remote: {endpoint: 'http://s3.test'}", "line 1: remote: it needs a url"},
           {"remote:\n  url: team/cubby", "line 2: remote: url: 'team/cubby' is not s3://"},
           {"fleet: {service: cubby}", "a fleet needs remote"},
           {"fleet: {service: a/b}", "not a name that Kubernetes gives"},
           {"fleet: {service: cubby, lease: 1s}", "fleet: lease: it must be from 2s to 40s"},
           {"- 1", "key: value"},
           {"blanks: 1\n---\nblanks: 2", "a second document"}}) {
    EXPECT_THAT(error_of([&input = text] { parse_config(input); }), HasSubstr(complaint));
  }
}

}  // namespace
}  // namespace cubby::daemon
