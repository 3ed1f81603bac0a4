#include "http/multipart.hpp"

#include "property.hpp"
#include "support.hpp"

namespace cubby::http {
namespace {

using Files = std::vector<std::pair<std::string, std::string>>;

Files read_form(std::string_view body, std::size_t piece) {
  Multipart form("multipart/form-data; charset=utf-8; Boundary=\"a;b\"");
  Files files;
  for (std::size_t at = 0; at < body.size(); at += piece) {
    form.feed(body.substr(at, piece));
    while (const auto event = form.next()) {
      if (event->kind == Multipart::Event::Kind::end) return files;
      if (event->kind == Multipart::Event::Kind::part) files.emplace_back(event->file_name, "");
      if (event->kind == Multipart::Event::Kind::data) files.back().second += event->text;
    }
  }
  return {{"unfinished", ""}};
}

TEST(Multipart, GivesEachFileExactlyHoweverItArrives) {
  expect_property([](const std::vector<std::string>& contents, std::uint8_t piece) {
    std::string body = "ignored\r\n";
    Files sent;
    for (const std::string& data : contents) {
      sent.emplace_back("d/\"x\"; y%20", data + "\r\n--a;");
      body += "--a;b\r\nContent-Disposition: form-data; filename=\"d/%22x\\\"; y%20\"\r\n\r\n";
      body += sent.back().second + "\r\n";
    }
    RC_ASSERT(read_form(body + "--a;b--", piece + 1U) == sent);
  });
}

TEST(Multipart, RefusesAMissingBoundaryAndEndlessHeaders) {
  EXPECT_THAT(error_of([] { Multipart("multipart/form-data"); }), HasSubstr("needs a boundary"));
  EXPECT_THAT(error_of([] { read_form("--a;b\r\n" + std::string(20'000, 'x'), 100); }),
              HasSubstr("of headers"));
}

}  // namespace
}  // namespace cubby::http
