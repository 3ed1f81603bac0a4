// The readers of packs, exports and recordings. Hashes and check words stop a mutation at once, so the input
// is read both as it is, and as objects that this seals properly.
#include <sys/mman.h>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "fuzz.hpp"
#include "replay/entry.hpp"
#include "snapshot/export_file.hpp"
#include "snapshot/manifest.hpp"
#include "store/contents.hpp"
#include "store/directory.hpp"
#include "store/pack.hpp"
#include "store/reach.hpp"
#include "wire/codec.hpp"

namespace cubby {
namespace {

using store::Hash;

// Any hash leads to one of the input's parts, so that lists refer to each other, in circles too.
class Parts final : public store::ObjectSource {
 public:
  explicit Parts(std::string_view input) : parts_(split(input, '\xEE')) {}
  std::string get(const Hash& hash) const override {
    if (++reads_ > 300) fail(Errc::damaged, "enough");
    return std::string(
        parts_[static_cast<std::uint8_t>(hash.hex().empty() ? 0 : hash.bytes()[0]) % parts_.size()]);
  }

 private:
  std::vector<std::string_view> parts_;
  mutable int reads_ = 0;
};

struct ScratchStore {
  ScratchStore() {
    require(::mkdtemp(path.data()) != nullptr);
    objects = std::make_unique<store::ObjectStore>(path + "/store");
  }
  ScratchStore(const ScratchStore&) = delete;
  ScratchStore& operator=(const ScratchStore&) = delete;
  ~ScratchStore() {
    refusal_is_fine([&] { remove_tree(AT_FDCWD, path); });
  }
  std::string path = "/dev/shm/cubby-fuzz-XXXXXX";
  std::unique_ptr<store::ObjectStore> objects;
};

void read_as_pack(std::string_view input) {
  const Fd file(::memfd_create("pack", MFD_CLOEXEC));
  write_all(file.get(), input, "a pack");
  store::scan_pack(file.get(), 0, [&](const store::RecordHeader& header, std::uint64_t offset) {
    require(store::open_record(input.substr(offset, header.record_size())).has_value());
  });
}

void read_as_export(std::string_view input) {
  const ScratchStore scratch;
  store::ObjectWriter writer(*scratch.objects);
  snapshot::read_export(source_of(input), writer, 1_GiB,
                        [](const std::string& bytes) { return snapshot::read_manifest(bytes).trees(); });
}

void read_as_tree(std::string_view input) {
  const Parts parts(input);
  const Hash tree = Hash::from_bytes(std::string(Hash::kSize, '\x01'));
  refusal_is_fine([&] { store::Reach(parts).add(tree); });
  const store::Entry root = store::root_of(parts, tree);
  const store::Directory directory(parts, &root);
  for (const store::Entry* entry : directory.entries()) {
    require(directory.find(entry->name) == entry && entry->name.find('/') == std::string::npos);
    if (!entry->is_file()) continue;
    store::read_contents(parts, *entry, [&](std::uint64_t offset, std::string_view data) {
      require(offset + data.size() <= entry->size);
    });
  }
}

void read_as_recording(std::string_view input) {
  refusal_is_fine([&] { replay::Position::parse(base64_encode(input)); });
  const replay::Exchange exchange = wire::decode<replay::Entry>(input).exchange;
  replay::url_of(exchange, replay::parse_head(exchange.request, http::Kind::request));
  replay::parse_head(exchange.response, http::Kind::response_to_head);
}

}  // namespace

void fuzz(std::string_view input) {
  refusal_is_fine([&] { read_as_pack(input); });
  refusal_is_fine([&] { snapshot::read_manifest(std::string(input)); });
  refusal_is_fine([&] { read_as_tree(input); });
  refusal_is_fine([&] { read_as_recording(input); });
  if (input.starts_with(store::kExportMagic)) refusal_is_fine([&] { read_as_export(input); });
}

}  // namespace cubby
