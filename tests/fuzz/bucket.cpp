// The readers of what a bucket has, and of what names one. A hash stops a mutation at once, so the input is
// also read as a message that this seals properly.
#include "bucket/format.hpp"
#include "bucket/s3.hpp"
#include "fleet/records.hpp"
#include "fuzz.hpp"
#include "store/pack.hpp"

namespace cubby {
namespace {

void read_as_index(std::string_view input) {
  bucket::read_index(input, input.size());
  const auto index = wire::decode<bucket::PackIndex>(input);
  std::string end;
  bucket::finish_pack(end, index);
  std::uint64_t size = store::kPreambleSize + end.size();
  for (const bucket::PackIndex::Item& item : index.items) size += item.size;
  const auto read = bucket::read_index(end, size);
  if (!read) return;
  for (const auto& [hash, place] : read->places(2)) require(place.offset + place.size <= size - end.size());
}

void read_as_place(std::string_view input) {
  const bucket::Place place = bucket::Place::parse(input, "");
  require(bucket::Place::parse(place.text(), "").prefix == place.prefix);
  require(("/" + place.prefix).find("/../") == std::string::npos);
}

template <typename Record>
void read_as_record(std::string_view input) {
  refusal_is_fine([&] {
    const std::string bytes = fleet::encode_record(fleet::decode_record<Record>(input));
    require(fleet::encode_record(fleet::decode_record<Record>(bytes)) == bytes);
  });
}

}  // namespace

void fuzz(std::string_view input) {
  for (const std::string& bytes : {std::string(input), bucket::wrap(std::string(input))}) {
    refusal_is_fine([&] { bucket::read_head(bytes, "a head"); });
    refusal_is_fine([&] { bucket::read_ledger(bytes, "a ledger"); });
    refusal_is_fine([&] { bucket::read_roll(bytes, "a roll"); });
  }
  refusal_is_fine([&] { read_as_index(input); });
  refusal_is_fine([&] { read_as_place(input); });
  refusal_is_fine([&] { bucket::read_profile(input, "default"); });
  refusal_is_fine([&] { bucket::read_page(input); });
  if (const auto pack = bucket::pack_with_key(input)) require(bucket::key_of(*pack) == input);
  read_as_record<store::SandboxRecord>(input);
  read_as_record<store::JobRecord>(input);
  read_as_record<store::KeyRecord>(input);
  read_as_record<store::SecretRecord>(input);
  read_as_record<store::TemplateRecord>(input);
}

}  // namespace cubby
