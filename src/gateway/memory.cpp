#include "gateway/memory.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "base/text.hpp"
#include "wire/codec.hpp"

namespace cubby::gateway {
namespace {

// The first 256 addresses of the range are left for the sandbox's own.
constexpr std::uint32_t kFirstMadeUp = 0xC612'0100;
constexpr std::uint32_t kMadeUpCount = (1U << 17U) - 256;

struct SavedName {
  std::uint32_t address = 0;
  std::string name;
  static auto fields(auto& m) { return std::tie(m.address, m.name); }
};

struct Saved {
  std::vector<SavedName> names;
  std::vector<Record> log;
  static auto fields(auto& m) { return std::tie(m.names, m.log); }
};

}  // namespace

Address Memory::address_for(const std::string& name) {
  for (std::uint64_t slot = parse_number<std::uint64_t>(fingerprint(name), 16).value_or(0);; ++slot) {
    const Address address = Address::v4(kFirstMadeUp + static_cast<std::uint32_t>(slot % kMadeUpCount));
    const auto taken = names_.find(address);
    if (taken == names_.end()) add_name(address, name);
    if (names_.at(address) == name) return address;
  }
}

bool Memory::could_be_made_up(const Address& address) {
  return address.word() - kFirstMadeUp < kMadeUpCount;
}

void Memory::add_name(const Address& address, std::string name) {
  if (names_.contains(address)) return;
  if (names_.size() >= kMaxNames) {
    names_.erase(by_age_.front());
    by_age_.pop_front();
  }
  names_.emplace(address, std::move(name));
  by_age_.push_back(address);
}

std::optional<std::string> Memory::name_at(const Address& address) const {
  const auto found = names_.find(address);
  return found == names_.end() ? std::nullopt : std::optional(found->second);
}

void Memory::add(Records& records, Record record) {
  if (records.size() >= kMaxRecords) records.pop_front();
  records.push_back(std::make_shared<Record>(std::move(record)));
}

std::shared_ptr<Record> Memory::add_connection(Destination destination, std::string rule) {
  add(connections_, {.time_ms = to_epoch_ms(wall_now()),
                     .destination = std::move(destination),
                     .rule = std::move(rule),
                     .is_open = true});
  return connections_.back();
}

void Memory::add_refusal(Destination destination, std::string reason) {
  const std::uint64_t now = to_epoch_ms(wall_now());
  if (!refusals_.empty()) {
    Record& last = *refusals_.back();
    if (last.destination == destination && last.reason == reason && now - last.time_ms < 1000) {
      ++last.count;
      return;
    }
  }
  add(refusals_, {.time_ms = now,
                  .destination = std::move(destination),
                  .verdict = Record::Verdict::denied,
                  .reason = std::move(reason)});
}

void Memory::withdraw(const std::shared_ptr<Record>& record) {
  connections_.remove(record);
}

std::vector<Record> Memory::log() const {
  std::vector<std::shared_ptr<Record>> merged;
  std::ranges::merge(connections_, refusals_, std::back_inserter(merged), {}, &Record::time_ms,
                     &Record::time_ms);
  std::vector<Record> log;
  log.reserve(merged.size());
  for (const auto& record : merged) log.push_back(*record);
  return log;
}

std::string Memory::save(bool with_log) const {
  Saved saved;
  if (with_log) saved.log = log();
  for (const Address& address : by_age_)
    saved.names.push_back({.address = address.word(), .name = names_.at(address)});
  return wire::encode(saved);
}

void Memory::load(std::string_view saved) {
  auto [names, records] = wire::decode<Saved>(saved);
  for (SavedName& entry : names) add_name(Address::v4(entry.address), std::move(entry.name));
  for (Record& record : records) {
    Records& kept = record.verdict == Record::Verdict::denied ? refusals_ : connections_;
    add(kept, std::move(record));
  }
}

}  // namespace cubby::gateway
