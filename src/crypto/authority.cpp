#include "crypto/authority.hpp"

#include <cstring>

#include "base/inet.hpp"
#include "base/random.hpp"
#include "crypto/openssl.hpp"

namespace cubby::crypto {
namespace {

constexpr std::size_t kMaxIssued = 256;
constexpr int kAuthorityDays = 30 * 365;
// The clock of a deterministic sandbox may be years from ours, either way.
constexpr int kServerDays = kAuthorityDays;
constexpr const char* kValidSince = "20250101000000Z";
constexpr std::chrono::days kReissueAfter(30);
constexpr std::string_view kMaking = "make a certificate";

struct Signer {
  X509* certificate;
  EVP_PKEY* key;
};
using Extensions = std::vector<std::pair<int, std::string>>;

std::string pem_of(const auto& write) {
  const Owned<BIO> out(expect(BIO_new(BIO_s_mem()), kMaking));
  expect(write(out.get()), kMaking);
  char* data = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(out.get(), &data));
  return {data, size};
}

std::string pem_of_certificate(X509* certificate) {
  return pem_of([&](BIO* out) { return PEM_write_bio_X509(out, certificate); });
}

// A certificate and its new key. With no signer, it signs itself.
std::string issue(const std::string& name, int days, Extensions extensions, std::optional<Signer> signer) {
  const Owned<EVP_PKEY> key(expect(EVP_EC_gen("P-256"), kMaking));
  const Owned<X509> owner(expect(X509_new(), kMaking));
  X509* made = owner.get();
  const Signer by = signer.value_or(Signer{.certificate = made, .key = key.get()});
  std::uint64_t serial = 0;
  std::memcpy(&serial, random_bytes(sizeof serial).data(), sizeof serial);
  expect(X509_set_version(made, X509_VERSION_3), kMaking);
  expect(ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1U), kMaking);
  expect(ASN1_TIME_set_string_X509(X509_getm_notBefore(made), kValidSince), kMaking);
  expect(X509_time_adj_ex(X509_getm_notAfter(made), days, 0, nullptr), kMaking);
  expect(X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC, bytes_of(name),
                                    static_cast<int>(name.size()), -1, 0),
         kMaking);
  expect(X509_set_issuer_name(made, X509_get_subject_name(by.certificate)), kMaking);
  expect(X509_set_pubkey(made, key.get()), kMaking);

  // Python 3.13 insists on these.
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  extensions.emplace_back(NID_authority_key_identifier, "keyid:always");
  X509V3_CTX context{};
  X509V3_set_ctx(&context, by.certificate, made, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION> next(
        expect(X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()), kMaking));
    expect(X509_add_ext(made, next.get(), -1), kMaking);
  }
  expect(X509_sign(made, by.key, EVP_sha256()), kMaking);
  return pem_of_certificate(made) + pem_of([&](BIO* out) {
           return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
         });
}

}  // namespace

std::string Authority::generate() {
  return issue(
      "Cubby gateway " + random_id(), kAuthorityDays,
      {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"}, {NID_key_usage, "critical,keyCertSign"}},
      std::nullopt);
}

Authority::Authority(std::string pem) : pem_(std::move(pem)) {}

std::string Authority::certificate() const {
  return pem_of_certificate(read_certificate(pem_).get());
}

TlsServer Authority::server_for(const std::string& host) {
  if (const auto found = issued_.find(host);
      found != issued_.end() && Clock::now() - found->second.time < kReissueAfter) {
    return found->second.server;
  }
  const Owned<X509> own = read_certificate(pem_);
  const Owned<EVP_PKEY> key = read_key(pem_);
  const std::string pem = issue("Cubby gateway", kServerDays,
                                {{NID_basic_constraints, "critical,CA:FALSE"},
                                 {NID_key_usage, "critical,digitalSignature"},
                                 {NID_ext_key_usage, "serverAuth"},
                                 {NID_subject_alt_name, (Address::parse(host) ? "IP:" : "DNS:") + host}},
                                Signer{.certificate = own.get(), .key = key.get()});
  if (issued_.size() >= kMaxIssued) issued_.clear();
  const TlsServer server(pem, pem);
  issued_.insert_or_assign(host, Issued{.server = server, .time = Clock::now()});
  return server;
}

}  // namespace cubby::crypto
