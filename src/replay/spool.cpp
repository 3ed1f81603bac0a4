#include "replay/spool.hpp"

namespace cubby::replay {

void Spool::append(std::shared_ptr<SpoolFile> file, std::string_view data) {
  file_ = std::move(file);
  write_at(file_->fd.get(), file_->size, data, "a recording");
  if (stretches_.empty() || stretches_.back().first + stretches_.back().second != file_->size)
    stretches_.emplace_back(file_->size, 0);
  stretches_.back().second += data.size();
  file_->size += data.size();
  size_ += data.size();
}

void Spool::store(store::ObjectWriter& writer, store::Entry& entry) const {
  constexpr std::uint64_t kAtOnce = 1_MiB;
  store::ContentsWriter contents(writer);
  for (const auto& [offset, size] : stretches_) {
    for (std::uint64_t done = 0; done < size; done += kAtOnce)
      contents.add(contents.end(),
                   read_at(file_->fd.get(), offset + done, std::min(kAtOnce, size - done), "a recording"));
  }
  contents.finish(entry);
}

}  // namespace cubby::replay
