#include "gateway/rule.hpp"

#include "gateway/proxies.hpp"
#include "support.hpp"

namespace cubby::gateway {
namespace {

Rule rule(std::string_view text) {
  return Rule::parse(text, text.find('=') == std::string_view::npos ? Rule::Kind::world : Rule::Kind::route);
}

TEST(Host, HasOneReading) {
  EXPECT_EQ(normal_host("API.Test."), "api.test");
  EXPECT_EQ(normal_host("2001:DB8:0::1"), "2001:db8::1");
  for (const char* text : {"", ".", "a..b", "a.b..", "-a.b", "a b", "a/b", "a@b", "b\xc3\xbc.de", "127.1",
                           "0x7f.1", "2130706433", "017.0.0.1", "1.2.3.4.", "a.0x10", "fe80::1%eth0"}) {
    EXPECT_EQ(normal_host(text), std::nullopt) << text;
  }
  EXPECT_EQ(normal_host(std::string_view("192.0.2.1\0x", 11)), std::nullopt);
  EXPECT_EQ(normal_host(std::string(64, 'a') + ".test"), std::nullopt);
}

TEST(Url, GivesUpItsCredentials) {
  const Url url = Url::parse("HTTPS://me:p%40ss@[::1]:8443?q#f");
  EXPECT_EQ(url.credentials, "me:p@ss");
  EXPECT_EQ(url.text(), "https://[::1]:8443/?q");
  EXPECT_EQ(Url::parse("http://a.test:80/x@y").text(), "http://a.test/x@y");
}

TEST(Rule, MatchesWholeLabelsAndItsOwnPorts) {
  EXPECT_TRUE(rule("api.test").matches(Destination{"api.test", 443}));
  EXPECT_FALSE(rule("api.test").matches(Destination{"api.test", 8080}));
  EXPECT_FALSE(rule("api.test:8080").matches(Destination{"api.test", 80}));
  EXPECT_TRUE(rule("*.api.test").matches("a.b.api.test"));
  for (const char* host : {"api.test", "xapi.test", "a.api.test.other.test"}) {
    EXPECT_FALSE(rule("*.api.test").matches(host)) << host;
  }
  EXPECT_TRUE(rule("192.0.2.0/25").matches("192.0.2.127"));
  EXPECT_FALSE(rule("192.0.2.0/25").matches("192.0.2.128"));
  EXPECT_FALSE(rule("*:*").matches("localhost"));
}

TEST(Rule, HasOneSpelling) {
  EXPECT_EQ(rule("*.API.test.:*").text(), "*.api.test:*");
  EXPECT_EQ(rule("192.0.2.77/24:22").text(), "192.0.2.0/24:22");
  EXPECT_EQ(rule("db:1=[0::1]:2").text(), "db:1=[::1]:2");
}

TEST(Rule, IsRefusedIfItIsMalformedOrCouldNeverHold) {
  for (const char* text : {"",
                           "a:",
                           "a:0",
                           "a:65536",
                           "a*.test",
                           "*.*.test",
                           "*.",
                           "a.test/path",
                           "192.0.2.0/33",
                           "192.0.2.0/",
                           "*.192.0.2.1",
                           "::1",
                           "10.1.2.3",
                           "169.254.169.254",
                           "127.0.0.1:80",
                           "a:1=b",
                           "a=b:1",
                           "a:1=169.254.169.254:80",
                           "a:1=[::ffff:169.254.169.254]:80",
                           "127.0.0.53:53=a:53"}) {
    EXPECT_THROW(rule(text), Error) << text;
  }
}

TEST(Rule, CoversOnlyWhatItWhollyMatches) {
  for (const auto& [wide, narrow] : {std::pair{"*", "*.a.test:443"},
                                     {"*.test", "*.a.test"},
                                     {"*.test:*", "a.test"},
                                     {"a.test", "a.test:80"},
                                     {"192.0.2.0/24", "192.0.2.0/25"}}) {
    EXPECT_TRUE(rule(wide).covers(rule(narrow))) << wide;
    EXPECT_FALSE(rule(narrow).covers(rule(wide))) << narrow;
  }
  EXPECT_FALSE(rule("a.test").covers(rule("*.a.test")));
  EXPECT_FALSE(rule("0.0.0.0/0").covers(rule("a.test")));
}

TEST(Rule, AnIntersectionHasTheNarrowerHostsAndTheNarrowerPorts) {
  const auto both = [](const char* one, const char* other) {
    const std::optional<Rule> found = rule(one).intersect(rule(other));
    EXPECT_EQ(found, rule(other).intersect(rule(one)));
    return found;
  };
  EXPECT_EQ(both("a.test:*", "*"), rule("a.test"));
  EXPECT_EQ(both("*.test:443", "a.test"), rule("a.test:443"));
  EXPECT_EQ(both("192.0.2.0/24:22", "192.0.2.0/25:*"), rule("192.0.2.0/25:22"));
  EXPECT_EQ(both("a.test:22", "*"), std::nullopt);
  EXPECT_EQ(both("a.test", "*.a.test"), std::nullopt);
}

TEST(Proxies, NoProxyNamesDomainsPortsAndNetworks) {
  const Proxies proxies([](std::string_view name) -> std::optional<std::string> {
    if (name == "NO_PROXY") return "a.test, .b.test,c.test:8443,192.0.2.0/25";
    return name == "https_proxy" ? std::optional<std::string>("proxy.test:3128") : std::nullopt;
  });
  for (const char* host : {"a.test", "x.a.test", "b.test", "192.0.2.5", "localhost"}) {
    EXPECT_FALSE(proxies.choose({host, 443})) << host;
  }
  for (const char* host : {"xa.test", "c.test", "192.0.2.200"})
    EXPECT_TRUE(proxies.choose({host, 443})) << host;
  EXPECT_FALSE(proxies.choose({"c.test", 8443}));
  EXPECT_FALSE(proxies.choose({"xa.test", 80}));
}

}  // namespace
}  // namespace cubby::gateway
