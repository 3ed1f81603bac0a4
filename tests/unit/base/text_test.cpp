#include "base/text.hpp"

#include "base/units.hpp"
#include "base/version.hpp"
#include "support.hpp"

namespace cubby {
namespace {

using namespace std::chrono_literals;

TEST(Units, SizesTakeEverySpelling) {
  for (const char* text : {"512M", "512m", "512MiB", "512MB", "0.5G", "536870912"}) {
    EXPECT_EQ(parse_size(text), 512_MiB) << text;
  }
}

TEST(Units, DurationsAddUpAndABareNumberIsSeconds) {
  EXPECT_EQ(parse_duration("1h30m"), 90min);
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("1.5"), 1500ms);
}

TEST(Units, NonsenseAndOverflowAreRefused) {
  for (const char* text : {"", "M", "-1", "1X", "1e9", "nan", "1..2", "99999999999999999999999"}) {
    EXPECT_THROW(parse_size(text), Error) << text;
    EXPECT_THROW(parse_duration(text), Error) << text;
  }
}

TEST(Text, Utf8RefusesOverlongFormsSurrogatesAndTornCharacters) {
  EXPECT_TRUE(is_utf8("a\xE2\x82\xAC\xF0\x9F\x98\x80"));
  for (const char* text : {"\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\x80"}) {
    EXPECT_FALSE(is_utf8(text));
  }
}

TEST(Text, PrintableLeavesNothingThatSteersATerminal) {
  const std::string shown = printable("\x1b[2J\r\n\xC2\x9B\xFF é");
  EXPECT_EQ(shown.find_first_of("\x1b\r\n\x9B\xFF"), std::string::npos);
  EXPECT_THAT(shown, HasSubstr(" é"));
}

TEST(Text, EncodingsCarryEveryByte) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    bytes += static_cast<char>(byte);
    EXPECT_EQ(base64_decode(base64_encode(bytes)), bytes);
    EXPECT_EQ(percent_decode(percent_encode(bytes)), bytes);
  }
}

TEST(Version, OnlyANewerOrUnreadableClientIsRefused) {
  EXPECT_TRUE(serves_client(version()));
  EXPECT_TRUE(serves_client("0.0.9"));
  EXPECT_FALSE(serves_client("0.999.0"));
  EXPECT_FALSE(serves_client("soon"));
}

TEST(PlainText, IsTheSameHoweverItWasSaved) {
  using namespace std::string_view_literals;
  for (const auto saved : {"\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\0\xDE\xAC\x20"sv,
                           "\xFE\xFF\0\xE9\0\n\xD8\x3D\xDE\0\x20\xAC"sv, "\xEF\xBB\xBFé\r😀€"sv})
    EXPECT_EQ(plain_text(saved), "é\n😀€");
}

}  // namespace
}  // namespace cubby
