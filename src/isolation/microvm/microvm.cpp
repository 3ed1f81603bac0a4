#include "isolation/microvm/microvm.hpp"

#include "base/log.hpp"
#include "isolation/container/network.hpp"

namespace cubby::isolation {

Shape read_shape(int directory) {
  const Fd file = tree::open_regular(directory, kShapeFile);
  auto shape = wire::decode<Shape>(file ? read_at(file.get(), 0, 4_KiB, "a saved machine") : "");
  if (shape.memory == 0 || shape.memory > kMaxSize || shape.cpus == 0)
    fail(Errc::damaged, "the saved machine is damaged");
  return shape;
}

Fd MicroVm::make_visitor_socket() const {
  return make_socket_inside(holding().guest, wire::kRelay.address);
}

// A machine that has ended needs nothing, and one that does not obey keeps only its own files from being
// right.
void MicroVm::send_on_errand(const std::string& errand) const {
  try {
    const Fd warden = call_warden(kErrandSocket);
    send_packet(warden.get(), errand);
    expect<Done>(await_packet(warden.get()));
  } catch (const Error& error) {
    if (!has_ended()) log::warn("a microVM's cache is out of step with its files: {}", error.what());
  }
}

tree::OpenFiles MicroVm::open_files() const {
  send_on_errand(packet_of(Flush{}));
  return open_files_in(kBundleRoot);
}

void MicroVm::refresh() const {
  send_on_errand(packet_of(Refresh{}));
}

Saving MicroVm::save(const MachineSpec& /*spec*/, int directory) const {
  std::unique_ptr<Freeze> pause = have_saved(directory);
  return {.needs = {.runtime = read_shape(directory).runtime,
                    .programs = holding().facts.programs,
                    .cpu = describe_cpu()},
          .freeze = std::move(pause)};
}

}  // namespace cubby::isolation
