#include "bucket/format.hpp"

#include "base/text.hpp"
#include "bucket/s3.hpp"
#include "fleet/records.hpp"
#include "store/pack.hpp"
#include "support.hpp"

namespace cubby::bucket {
namespace {

using store::Hash;

TEST(BucketFormat, AnyChangeToAHeadIsReportedByName) {
  const Head head{.epoch = 3, .holder = "node", .trees = {Hash::of("tree")}, .packs = {2, 5}};
  const std::string bytes = wrap(wire::encode(head));
  EXPECT_EQ(wire::encode(read_head(bytes, "s3://b/head")), wire::encode(head));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 2;
    EXPECT_THAT(error_of([&] { read_head(changed, "s3://b/head"); }), HasSubstr("s3://b/head")) << at;
    EXPECT_THAT(error_of([&] { read_head(bytes.substr(0, at), "s3://b/head"); }), HasSubstr("s3://b/head"));
  }
}

TEST(BucketFormat, AnIndexLeadsToEachRecordAndFitsOnlyItsOwnPack) {
  std::string pack = store::preamble(store::kPackMagic);
  PackIndex index;
  for (const std::string object : {"one", "another"}) {
    const std::size_t start = pack.size();
    store::append_record(pack, Hash::of(object), object);
    index.items.push_back(
        {.hash = Hash::of(object), .size = static_cast<std::uint32_t>(pack.size() - start)});
  }
  finish_pack(pack, index);
  const std::string end = pack.substr(pack.size() - index_size(pack));
  std::vector<std::string> objects;
  for (const auto& [hash, place] : read_index(end, pack.size()).value_or(PackIndex()).places(2))
    objects.push_back(store::open_record(pack.substr(place.offset, place.size)).value_or(""));
  EXPECT_THAT(objects, ElementsAre("one", "another"));
  EXPECT_FALSE(read_index(end, pack.size() + 1));
  EXPECT_FALSE(read_index(end.substr(1), pack.size()));
  EXPECT_FALSE(read_index("", 0));
}

TEST(BucketFormat, KeysAreAsTheyAlwaysWere) {
  EXPECT_EQ(key_of(254), "packs/small/00000000000000fe");
  EXPECT_EQ(pack_with_key("packs/large/00000000000000ff"), 255U);
  for (const char* other : {"packs/small/00000000000000ff", "packs/large/ff", "packs/large/", "ledger"})
    EXPECT_FALSE(pack_with_key(other)) << other;
  EXPECT_EQ(escaped("a-B_/../\xFF"), "a-B_5f_2f_2e_2e_2f_ff");
}

TEST(BucketFormat, ARecordOfAnotherReleaseHasFewerOrMoreFields) {
  const store::ShareRecord share{.port = 80, .digest = "digest", .expiry = WallTime(Millis(5))};
  const std::string bytes = fleet::encode_record(share);
  EXPECT_EQ(fleet::decode_record<store::ShareRecord>(bytes + "\x01x").expiry, share.expiry);
  const auto older = fleet::decode_record<store::ShareRecord>(bytes.substr(0, 8));
  EXPECT_EQ(older.digest, "digest");
  EXPECT_EQ(older.expiry, store::ShareRecord().expiry);
}

TEST(Place, IsABucketAndAPlainPrefix) {
  EXPECT_EQ(Place::parse("s3://team", "").text(), "s3://team");
  EXPECT_EQ(Place::parse("s3://team//a/b/", "").prefix, "a/b/");
  for (const char* url : {"", "team/a", "s3://", "s3://ab", "s3://team/../a", "s3://team/a b", "s3://te?am"})
    EXPECT_NE(error_of([&] { Place::parse(url, ""); }), "(no error)") << url;
  for (const char* endpoint : {"s3.test", "ftp://s3.test", "http://me:word@s3.test", "http://s3.test/?a"})
    EXPECT_NE(error_of([&] { Place::parse("s3://team", endpoint); }), "(no error)") << endpoint;
}

TEST(Profile, IsReadAsAwsWritesIt) {
  const std::string text =
      "\xEF\xBB\xBF[default] ; usual\r\nRegion=a\r\n\r\n# [work]\n[profile work]\ns3 =\n  region = nested\n"
      "region = b # why\naws_secret_access_key = x=y#z\n[sso-session work]\nregion = c\n";
  EXPECT_EQ(read_profile(text, "default"), (Profile{{"region", "a"}}));
  EXPECT_EQ(read_profile(text, "work"),
            (Profile{{"s3", ""}, {"region", "b"}, {"aws_secret_access_key", "x=y#z"}}));
  EXPECT_TRUE(read_profile(text, "other").empty());
}

TEST(Listing, IsNeverTakenForWholeWhenItIsNot) {
  const auto listing = [](const char* rest) {
    return fmt::format(
        "<ListBucketResult><Contents><Key>a&amp;b</Key><LastModified>1970-01-01T00:01:00.000Z"
        "</LastModified></Contents>{}",
        rest);
  };
  const Page page = read_page(listing(
      "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken></ListBucketResult>"));
  EXPECT_EQ(page.objects.at(0).key, "a&b");
  EXPECT_EQ(page.objects.at(0).modified, WallTime(Millis(60'000)));
  EXPECT_EQ(page.next, "t");
  for (const std::string& text : {listing(""), listing("<IsTruncated>true</IsTruncated></ListBucketResult>"),
                                  std::string("<html/>"), std::string()}) {
    EXPECT_NE(error_of([&] { read_page(text); }), "(no error)") << text;
  }
}

}  // namespace
}  // namespace cubby::bucket
