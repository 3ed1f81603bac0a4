// The catalog's records as a bucket has them. Each list is a stored format, so fields are only added at the
// end.
#pragma once

#include "store/environments.hpp"
#include "wire/codec.hpp"

namespace cubby::fleet {

template <typename T, typename Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

// Without its live files, which are of one node.
auto fields_of(Is<store::SandboxRecord> auto& m) {
  return std::tie(m.id, m.owner, m.name, m.created, m.settings, m.head, m.files.memory, m.files.is_asleep);
}
auto fields_of(Is<store::JobRecord> auto& m) {
  return std::tie(m.id, m.number, m.command, m.user, m.directory, m.terminal, m.started, m.service, m.key,
                  m.before, m.status, m.exit_code, m.reason, m.duration_us, m.cpu_us, m.peak_memory,
                  m.output_bytes, m.log_bytes, m.denials);
}
auto fields_of(Is<store::ShareRecord> auto& m) {
  return std::tie(m.port, m.digest, m.expiry);
}
auto fields_of(Is<store::EnvironmentRecord> auto& m) {
  return std::tie(m.id, m.owner, m.name, m.created, m.plan, m.documents, m.mocks);
}
auto fields_of(Is<store::KeyRecord> auto& m) {
  return std::tie(m.name, m.digest, m.is_admin, m.max_sandboxes, m.max_memory, m.ceiling, m.created,
                  m.is_local);
}
auto fields_of(Is<store::SecretRecord> auto& m) {
  return std::tie(m.owner, m.name, m.hosts, m.sealed, m.updated, m.created, m.version, m.note);
}
// Without its steps, which are of one node.
auto fields_of(Is<store::ImageRecord> auto& m) {
  return std::tie(m.id, m.owner, m.name, m.digest, m.tree, m.config, m.user, m.size, m.created);
}
auto fields_of(Is<store::TemplateRecord> auto& m) {
  return std::tie(m.owner, m.name, m.tag, m.build, m.tree, m.settings, m.start, m.ready, m.source, m.created,
                  m.memory);
}
auto fields_of(Is<store::PoolRecord> auto& m) {
  return std::tie(m.owner, m.name, m.source, m.checkpoint, m.memory, m.settings, m.size, m.created);
}
auto fields_of(wire::Message auto& m) {
  return std::remove_cvref_t<decltype(m)>::fields(m);
}

template <typename T>
void put_field(std::string& out, const T& value) {
  using wire::put;
  if constexpr (std::is_same_v<T, WallTime>) {
    put(out, to_epoch_ms(value));
  } else if constexpr (std::is_same_v<T, int>) {
    put(out, static_cast<unsigned>(value));
  } else if constexpr (requires { value.has_value(); }) {
    put(out, value.has_value());
    if (value) put_field(out, *value);
  } else {
    put(out, value);
  }
}

template <typename T>
void take_field(std::string_view& in, T& value) {
  using wire::take;
  if constexpr (std::is_same_v<T, WallTime>) {
    value = WallTime(Millis(wire::take_number(in, kMaxSize)));
  } else if constexpr (std::is_same_v<T, int>) {
    value = static_cast<int>(wire::take_number(in, UINT32_MAX));
  } else if constexpr (requires { value.has_value(); }) {
    if (wire::take_number(in, 1) == 1) take_field(in, value.emplace());
  } else {
    take(in, value);
  }
}

std::string encode_record(const auto& record) {
  std::string out;
  std::apply([&](const auto&... field) { (put_field(out, field), ...); }, fields_of(record));
  return out;
}

template <typename Record>
Record decode_record(std::string_view in) {
  Record record;
  std::apply([&](auto&... field) { ((in.empty() ? void() : take_field(in, field)), ...); },
             fields_of(record));
  return record;
}

// Each with its length in front.
std::string encode_records(const auto& records) {
  std::string out;
  for (const auto& record : records) wire::put_bytes(out, encode_record(record));
  return out;
}

template <typename Record>
void decode_records(std::string_view in, std::vector<Record>& records) {
  while (!in.empty()) records.push_back(decode_record<Record>(wire::take_bytes(in)));
}

}  // namespace cubby::fleet
