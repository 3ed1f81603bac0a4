#include "property.hpp"
#include "support.hpp"
#include "wire/guest_frames.hpp"
#include "wire/guest_protocol.hpp"
#include "wire/http_response.hpp"

namespace cubby::wire {
namespace {

std::vector<std::string> payloads_of(FrameReader& reader, std::string_view bytes, std::size_t step) {
  std::vector<std::string> payloads;
  for (std::size_t at = 0; at < bytes.size(); at += step) {
    reader.feed(bytes.substr(at, step));
    while (const auto message = reader.next()) payloads.emplace_back(message->payload);
  }
  return payloads;
}

TEST(GuestFrames, AfterPaddingTheNextMessageIsReadWhereverTheLastWriterDied) {
  expect_property([](const std::vector<std::string>& sent, bool has_long_one) {
    std::vector<std::string> messages = sent;
    if (has_long_one) messages.emplace_back(2 * kMaxFrame + 1, '\xA5');
    std::string bytes;
    std::vector<std::size_t> ends;
    for (const std::string& message : messages) {
      append_frames(bytes, 1, message);
      ends.push_back(bytes.size());
    }
    bytes.resize(*rc::gen::inRange<std::size_t>(0, bytes.size() + 1));
    messages.resize(static_cast<std::size_t>(std::ranges::upper_bound(ends, bytes.size()) - ends.begin()));
    bytes += padding();
    append_frames(bytes, 1, messages.emplace_back("hello"));

    FrameReader reader(kMaxMessageToGuest);
    RC_ASSERT(payloads_of(reader, bytes, *rc::gen::inRange<std::size_t>(100, 70000)) == messages);
  });
}

TEST(GuestFrames, AMarkerIsFoundAcrossReads) {
  std::string bytes = "torn frames, mark, marker";
  append_frames(bytes, 1, "after");
  for (std::size_t step = 1; step < bytes.size(); ++step) {
    FrameReader reader(100);
    reader.skip_past("marker");
    EXPECT_THAT(payloads_of(reader, bytes, step), ElementsAre("after"));
  }
}

TEST(GuestFrames, AMessageOverTheLimitIsRefusedBeforeItArrives) {
  FrameReader reader(100);
  reader.feed(std::string("\1\x65\0\0", 4));
  EXPECT_THAT(error_of([&] { reader.next(); }), HasSubstr("too long"));
}

// Guests of earlier releases are still running when a new daemon starts.
TEST(GuestProtocol, TheEncodingNeverChanges) {
  std::string bytes;
  append_message(bytes, Output{.task = 300, .offset = 5, .stream = StreamId::err, .data = "hi"});
  EXPECT_EQ(bytes, std::string("\x43\7\0\0\xAC\2\5\2\2hi\xA5", 12));
  const Start start{.task = 1,
                    .argv = {"a"},
                    .env = {"b"},
                    .directory = "c",
                    .user = "d",
                    .has_input = true,
                    .timeout_ms = 9,
                    .note = "e"};
  EXPECT_EQ(encode(start),
            std::string("\1\0\1\1a\1\1b\1c\1d\1\0\2\x18\x50\x09\1e\0\x08\0\0\0\0\0\0\1\0", 30));
}

TEST(GuestProtocol, FieldsThatOneSideLacksAreIgnoredOrDefaulted) {
  EXPECT_EQ(decode<Ack>(encode(Ack{.task = 1, .offset = 2}) + "\3new").offset, 2U);
  EXPECT_EQ(decode<Resize>(encode(Kill{.task = 1})).window.columns, 80U);
}

TEST(OutputBuffer, GivesBackEachByteWithItsStream) {
  expect_property([](const std::vector<std::pair<bool, std::string>>& writes) {
    OutputBuffer buffer;
    std::string data;
    std::string streams;
    for (const auto& [is_error, text] : writes) {
      buffer.append(is_error ? StreamId::err : StreamId::out, text);
      data += text;
      streams.append(text.size(), is_error ? '\2' : '\1');
    }
    buffer.drop_before(*rc::gen::inRange<std::size_t>(0, data.size() + 1));
    for (std::uint64_t at = buffer.start(); at < data.size();) {
      const Chunk chunk = buffer.from(at);
      RC_ASSERT(chunk.data == data.substr(at, chunk.data.size()));
      RC_ASSERT(std::string(chunk.data.size(), static_cast<char>(chunk.stream)) ==
                streams.substr(at, chunk.data.size()));
      at = chunk.end();
    }
  });
}

TEST(ResponseParser, ReadsAChunkedBodyByteByByteAndKnowsWhenItIsWhole) {
  ResponseParser parser;
  std::string body;
  for (const char byte : std::string_view("HTTP/1.1 200 OK\r\nX-Y: z\r\nTransfer-Encoding: "
                                          "chunked\r\n\r\n3\r\na\r\n\r\n1\r\nb\r\n0\r\n\r\n")) {
    EXPECT_FALSE(parser.done());
    parser.feed({&byte, 1}, body);
  }
  EXPECT_TRUE(parser.done());
  EXPECT_EQ(body, "a\r\nb");
  EXPECT_EQ(parser.header("x-y"), "z");
}

}  // namespace
}  // namespace cubby::wire
