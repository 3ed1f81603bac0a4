#include "replay/tape.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "store/directory.hpp"
#include "wire/codec.hpp"

namespace cubby::replay {
namespace {

using Kind = Entry::Kind;

constexpr std::size_t kMaxPendingSize = 64_MiB;
constexpr std::size_t kMaxLaunchCounts = 256;
constexpr std::array kCredentialWords{"auth",     "cookie",    "key",     "token", "secret",
                                      "password", "signature", "session", "jwt",   "credential"};

bool is_worth_a_checkpoint(const Entry& entry) {
  return entry.kind != Kind::boot && entry.kind != Kind::launch;
}

bool wants_files(const Entry& entry) {
  return entry.kind == Kind::end || entry.kind == Kind::edit;
}

std::string disturbance_of(const store::JobRecord& job) {
  if (job.status == store::JobStatus::timed_out) return "it timed out";
  return job.reason;
}

}  // namespace

Take::Take(std::shared_ptr<Tape> tape, Kind kind)
    : tape_(std::move(tape)), generation_(tape_->generation_), entry_(tape_->new_entry(kind)) {}

bool Take::append(std::size_t part, std::string_view data) {
  const bool is_bulk = entry_.kind == Kind::exchange || part == kInput;
  return is_sealed_ || generation_ != tape_->generation_ || tape_->append(parts_.at(part), data, is_bulk);
}

void Take::seal() {
  if (!std::exchange(is_sealed_, true) && generation_ == tape_->generation_)
    tape_->push(entry_, std::move(parts_));
}

StepTake::StepTake(const std::shared_ptr<Tape>& tape, Step step, std::string_view surroundings)
    : Take(tape, Kind::end) {
  entry_.step = ++tape_->position_.steps;
  tape_->position_.clock = std::max(tape_->position_.clock, step.start.determinism.clock);
  Entry start = tape_->new_entry(Kind::start);
  start.command = std::move(step);
  start.command.start.note.clear();
  std::array<Spool, kParts> parts;
  tape_->append(parts[kSurroundings], surroundings, /*is_bulk=*/false);
  tape_->push(std::move(start), std::move(parts));
}

void StepTake::add_input(std::string_view data) {
  if (!append(kInput, data)) disturb("its input did not fit into the recording");
}

void StepTake::disturb(std::string how) {
  if (disturbance_.empty()) disturbance_ = std::move(how);
}

void StepTake::end(const store::JobRecord& job, const std::optional<wire::Exit>& exit, bool has_begun) {
  if (generation_ != tape_->generation_) return;
  // Nobody is left to hear those servers, which may never answer.
  if (exit && exit->alone) {
    for (ExchangeTake* exchange : tape_->exchanges_) exchange->end(Exchange::Ending::abandoned);
  }
  if (exit) tape_->position_.clock = std::max(tape_->position_.clock, exit->clock);
  disturb(disturbance_of(job));
  entry_.time_us = tape_->new_entry(Kind::end).time_us;
  entry_.outcome = transcript_.finish(job, exit);
  entry_.outcome.was_refused = !has_begun;
  entry_.outcome.had_end_of_input = had_end_of_input_;
  entry_.outcome.disturbance = disturbance_;
  append(kStdout, std::exchange(transcript_.out, {}));
  append(kStderr, std::exchange(transcript_.err, {}));
  seal();
}

ExchangeTake::ExchangeTake(const std::shared_ptr<Tape>& tape, std::string origin, bool is_secure)
    : Take(tape, Kind::exchange) {
  entry_.exchange = {.origin = std::move(origin), .is_secure = is_secure};
  tape_->exchanges_.insert(this);
}

ExchangeTake::~ExchangeTake() {
  tape_->exchanges_.erase(this);
  try {
    end(Exchange::Ending::broken);
  } catch (const std::exception& error) {
    log::failure("recording an exchange", error);
  }
}

void ExchangeTake::set_request(http::Head request) {
  for (auto& [name, value] : request.headers) {
    const auto is_in_name = [lower = to_lower(name)](const char* word) {
      return lower.find(word) != std::string::npos;
    };
    if (std::ranges::any_of(kCredentialWords, is_in_name)) value = "[redacted]";
  }
  entry_.exchange.request = request.text();
}

void ExchangeTake::add_to_request(std::string_view data) {
  if (is_sealed_) return;
  sent_.add(data);
  is_too_large_ = is_too_large_ || !append(kRequestBody, data);
}

void ExchangeTake::set_response(const http::Head& response) {
  entry_.exchange.response = response.text();
  entry_.exchange.wait_us = elapsed_us();
}

void ExchangeTake::add_to_response(std::string_view data) {
  is_too_large_ = is_too_large_ || !append(kResponseBody, data);
}

void ExchangeTake::end(Exchange::Ending ending) {
  if (is_sealed_) return;
  entry_.exchange.ending = is_too_large_ ? Exchange::Ending::too_large : ending;
  entry_.exchange.sent = sent_.finish();
  entry_.exchange.duration_us = elapsed_us();
  seal();
}

void ExchangeTake::end_unreachable(const Error& error) {
  entry_.exchange.failure = error.code();
  entry_.exchange.reason = error.what();
  end(Exchange::Ending::unreachable);
}

std::uint64_t ExchangeTake::elapsed_us() const {
  return static_cast<std::uint64_t>((std::chrono::steady_clock::now() - began_) /
                                    std::chrono::microseconds(1));
}

void Tape::rewind(const store::Checkpoint& to) {
  ++generation_;
  stored_ = objects_.pin(to.recording);
  position_ = stored_position_ = Position::parse(to.position);
  pending_.clear();
  pending_size_ = 0;
}

bool Tape::has_news() const {
  return std::ranges::any_of(pending_, [](const auto& one) { return is_worth_a_checkpoint(one->entry); });
}

Entry Tape::new_entry(Kind kind) const {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return {.kind = kind,
          .time_us = static_cast<std::uint64_t>(now / std::chrono::microseconds(1)),
          .step = position_.steps};
}

void Tape::add(Kind kind, std::vector<std::string> names) {
  Entry entry = new_entry(kind);
  entry.names = std::move(names);
  push(std::move(entry));
}

std::uint64_t Tape::add_launch(const std::string& service) {
  std::vector<Position::Launches>& all = position_.launches;
  if (std::ranges::count(all, service, &Position::Launches::service) == 0) {
    if (all.size() >= kMaxLaunchCounts) all.erase(all.begin());
    all.push_back({.service = service});
  }
  const std::uint64_t before = std::ranges::find(all, service, &Position::Launches::service)->count++;
  // A service that keeps failing must not fill the tape.
  if (!pending_.empty() && pending_.back().use_count() == 1 && pending_.back()->entry.kind == Kind::launch) {
    pending_.back()->after = position_;
  } else {
    add(Kind::launch, {service});
  }
  return before;
}

// A failure to record must not fail what is being recorded.
bool Tape::append(Spool& spool, std::string_view data, bool is_bulk) {
  if (data.empty() || room_ == 0) return true;
  try {
    if (!is_bulk || position_.bytes + data.size() <= room_) {
      std::shared_ptr<SpoolFile> file = spool.file() ? spool.file() : file_.lock();
      if (!file) file_ = file = std::make_shared<SpoolFile>(SpoolFile{.fd = objects_.scratch_file()});
      spool.append(std::move(file), data);
      position_.bytes += data.size();
      return true;
    }
  } catch (const Error& error) {
    if (!position_.has_gaps) log::failure("recording", error);
  }
  position_.has_gaps = true;
  return false;
}

void Tape::push(Entry entry, std::array<Spool, kParts> parts) {
  if (room_ == 0) return;
  const std::size_t size = sizeof(Pending) + wire::encode(entry).size();
  // A sandbox can make any number of requests, which must leave room for its steps.
  const bool is_bulk = entry.kind == Kind::exchange;
  if (position_.entries >= (is_bulk ? kMaxEntries / 4 * 3 : kMaxEntries) ||
      (is_bulk && (pending_size_ + size > kMaxPendingSize || position_.bytes > room_))) {
    position_.has_gaps = true;
    return;
  }
  ++position_.entries;
  position_.bytes += size;
  pending_size_ += size;
  pending_.push_back(std::make_shared<Pending>(
      Pending{.entry = std::move(entry), .parts = std::move(parts), .after = position_, .size = size}));
}

Tape::Mark Tape::mark() {
  Mark mark{.generation = generation_, .entries = position_.entries};
  if (!pending_.empty() && wants_files(pending_.back()->entry) &&
      !std::exchange(pending_.back()->was_marked, true)) {
    pending_.back()->claim = mark.claim = std::make_shared<bool>();
  }
  return mark;
}

Tape::Batch Tape::batch(Mark mark) const {
  Batch batch;
  batch.tree_ = stored_;
  batch.position_ = stored_position_;
  for (const auto& one : pending_) {
    const std::shared_ptr<const void> claim = one->claim.lock();
    if (mark.generation != generation_ || one->after.entries > mark.entries || (claim && claim != mark.claim))
      break;
    batch.entries_.push_back(one);
    batch.position_ = one->after;
  }
  batch.position_.has_gaps = position_.has_gaps;
  batch.mark_ = std::move(mark);
  return batch;
}

void Tape::commit(const Batch& batch) {
  if (batch.mark_.generation != generation_) return;
  for (const auto& one : batch.entries_) pending_size_ -= one->size;
  pending_.erase(pending_.begin(), pending_.begin() + std::ssize(batch.entries_));
  stored_ = batch.tree_;
  stored_position_ = batch.position_;
  file_.reset();
}

bool Tape::Batch::is_news() const {
  return std::ranges::any_of(entries_, [](const auto& one) { return is_worth_a_checkpoint(one->entry); });
}

void Tape::Batch::store(store::ObjectStore& objects, const store::Hash& files) {
  if (entries_.empty()) return;
  store::ObjectWriter writer(objects);
  store::Edits edits;
  const auto new_file = [&](const std::string& name) -> store::Entry& {
    return edits[name].emplace(store::Entry{.name = name, .mode = S_IFREG | 0644U});
  };
  for (const auto& one : entries_) {
    Entry entry = one->entry;
    // If its own checkpoint was put off, these files are later than a step's end, but still have an edit.
    entry.has_tree = entry.kind == Kind::edit || (mark_.claim && one->after.entries == mark_.entries);
    if (entry.has_tree) entry.tree = files;
    const std::uint64_t number = one->after.entries - 1;
    store::store_contents(writer, wire::encode(entry), new_file(file_name(number)));
    for (std::size_t part = 0; part < kParts; ++part) {
      if (one->parts.at(part).size() > 0)
        one->parts.at(part).store(writer, new_file(file_name(number, part)));
    }
  }
  store::Entry root = store::root_of(writer, tree_.hash());
  store::Directory(writer, &root).rewrite(writer, std::move(edits), root);
  const store::Hash tree = store::put_tree(writer, root);
  writer.commit();
  tree_ = objects.pin(tree);
}

}  // namespace cubby::replay
