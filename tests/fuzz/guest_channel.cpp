#include "fuzz.hpp"
#include "isolation/container/process_image.hpp"
#include "wire/guest_frames.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby {
namespace {

template <typename... Messages>
void decode_as_each(std::string_view payload) {
  (refusal_is_fine([&] {
     const std::string canonical = wire::encode(wire::decode<Messages>(payload));
     require(wire::encode(wire::decode<Messages>(canonical)) == canonical);
   }),
   ...);
}

}  // namespace

void fuzz(std::string_view input) {
  using namespace wire;
  decode_as_each<Start, Resume, Output, InputAck, Exit, FileInfo, FileEvent, Census, Settled>(input);
  refusal_is_fine([&] { isolation::rehome_orphans(input); });
  refusal_is_fine([&] { isolation::allow_changes(input, {"/m"}); });
  FrameReader reader(1000);
  if (input.starts_with('!')) reader.skip_past("nonce");
  refusal_is_fine([&] {
    for (std::size_t at = 0; at < input.size(); at += 7) {
      reader.feed(input.substr(at, 7));
      while (const auto message = reader.next()) {
        require(message->payload.size() <= 1000 && message->type != 0);
      }
    }
  });
}

}  // namespace cubby
