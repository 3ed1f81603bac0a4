#include "crypto/tls.hpp"

#include <openssl/err.h>

#include <algorithm>

#include "async/alarm.hpp"
#include "base/fs.hpp"
#include "base/inet.hpp"
#include "base/process.hpp"
#include "crypto/openssl.hpp"

namespace cubby::crypto {
namespace {

using State = Progress::State;

constexpr std::chrono::seconds kHandshakePatience(15);
constexpr std::string_view kProtocols = "\x08http/1.1";

class Layer final : public StreamLayer {
 public:
  Layer(SSL_CTX* context, int socket, std::string input)
      : ssl_(expect(SSL_new(context), "start TLS")), socket_(socket), early_(std::move(input)) {
    expect(SSL_set_fd(ssl(), socket), "start TLS");
    if (early_.empty()) return;
    Owned<BIO> reader = reader_of(early_);
    BIO_set_mem_eof_return(reader.get(), -1);
    SSL_set0_rbio(ssl(), reader.release());
  }

  SSL* ssl() const { return ssl_.get(); }

  Progress shake_hands() {
    return run([&] { return SSL_do_handshake(ssl()); });
  }
  Progress read(std::span<char> buffer) override {
    std::size_t count = 0;
    const Progress progress = run([&] { return SSL_read_ex(ssl(), buffer.data(), buffer.size(), &count); });
    return {.state = progress.state, .count = count};
  }
  Progress write(std::string_view data) override {
    std::size_t count = 0;
    const Progress progress = run([&] { return SSL_write_ex(ssl(), data.data(), data.size(), &count); });
    return {.state = progress.state, .count = count};
  }
  Progress end_writing() override {
    // 0 means that the peer has yet to end its own side.
    return run([&] { return SSL_shutdown(ssl()) < 0 ? -1 : 1; });
  }
  // After a closing alert, OpenSSL reads no further.
  bool has_ended_silently() const override { return BIO_eof(SSL_get_rbio(ssl())) == 1; }

 private:
  Progress run(const auto& step) {
    ERR_clear_error();
    int error = SSL_get_error(ssl(), step());
    if (error == SSL_ERROR_WANT_READ && !early_.empty()) {
      expect(SSL_set_rfd(ssl(), socket_), "start TLS");
      std::string().swap(early_);
      error = SSL_get_error(ssl(), step());
    }
    if (error == SSL_ERROR_WANT_READ) return {.state = State::needs_input};
    if (error == SSL_ERROR_WANT_WRITE) return {.state = State::needs_room};
    if (error == SSL_ERROR_ZERO_RETURN) return {.state = State::ended};
    return {.state = error == SSL_ERROR_NONE ? State::done : State::broken};
  }

  Owned<SSL> ssl_;
  int socket_;
  std::string early_;
};

Task<> shake_hands(Stream& stream, std::unique_ptr<Layer> layer) {
  const Alarm alarm(Clock::now() + kHandshakePatience, [&] { stream.close(); });
  Progress progress = layer->shake_hands();
  while (progress.state == State::needs_input || progress.state == State::needs_room) {
    if (!co_await stream.ready_after(progress)) fail(Errc::unavailable, "the TLS handshake was not finished");
    progress = layer->shake_hands();
  }
  // No session is ever kept, so one that counts as reused is that of a shared key, and has no certificate.
  if (const long verdict = SSL_get_verify_result(layer->ssl());
      verdict != X509_V_OK && SSL_session_reused(layer->ssl()) == 0) {
    fail(Errc::permission_denied, "its certificate is not trusted: {}",
         X509_verify_cert_error_string(verdict));
  }
  if (progress.state != State::done) fail(Errc::unavailable, "the TLS handshake failed: {}", take_error());
  stream.set_layer(std::move(layer));
}

std::shared_ptr<SSL_CTX> make_context(const SSL_METHOD* method) {
  std::shared_ptr<SSL_CTX> context(expect(SSL_CTX_new(method), "set up TLS"), SSL_CTX_free);
  expect(SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION), "set up TLS");
  // Many peers close without a word, and HTTP has its own framing.
  SSL_CTX_set_options(context.get(),
                      SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  // Or one read would go on for as long as a peer sends records that have no data.
  SSL_CTX_clear_mode(context.get(), SSL_MODE_AUTO_RETRY);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  return context;
}

// The context points to the key, and so its owner has both.
std::shared_ptr<SSL_CTX> make_context(const SSL_METHOD* method, SharedKey key) {
  const auto both =
      std::make_shared<std::pair<SharedKey, std::shared_ptr<SSL_CTX>>>(std::move(key), make_context(method));
  SSL_CTX* context = both->second.get();
  expect(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION), "set up TLS");
  expect(SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"), "set up TLS");
  SSL_CTX_set_app_data(context, &both->first);
  return {both, context};
}

unsigned give_key(SSL* ssl, const char* /*identity*/, unsigned char* key, unsigned room) {
  const auto& shared = *static_cast<const SharedKey*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)));
  return static_cast<unsigned>(shared.bytes.copy(reinterpret_cast<char*>(key), room));
}

unsigned offer_key(SSL* ssl, const char* /*hint*/, char* identity, unsigned identity_room, unsigned char* key,
                   unsigned room) {
  identity[std::string_view("cubby").copy(identity, identity_room - 1)] = '\0';
  return give_key(ssl, identity, key, room);
}

int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* size,
                    const unsigned char* offered, unsigned offered_size, void* /*data*/) {
  const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), size, bytes_of(kProtocols),
                                           kProtocols.size(), offered, offered_size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

void each_certificate(std::string_view pem, auto use) {
  const Owned<BIO> reader = reader_of(pem);
  while (const Owned<X509> next{PEM_read_bio_X509_AUX(reader.get(), nullptr, nullptr, nullptr)})
    use(next.get());
  ERR_clear_error();
}

std::string system_bundle() {
  for (const char* path : {X509_get_default_cert_file(), "/etc/ssl/certs/ca-certificates.crt",
                           "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (auto text = read_file_if_exists(AT_FDCWD, path)) return std::move(*text);
  }
  return "";
}

std::string named_bundle() {
  const auto path = env_var("SSL_CERT_FILE");
  return path ? in_context("SSL_CERT_FILE", [&] { return read_file(AT_FDCWD, *path); }) : "";
}

bool has_hashed_directory() {
  const Fd directory = open_if_exists(AT_FDCWD, X509_get_default_cert_dir(), O_RDONLY | O_DIRECTORY);
  return directory && !env_var("SSL_CERT_DIR") &&
         std::ranges::any_of(list_dir(directory.get()),
                             [](const auto& name) { return name.ends_with(".0"); });
}

}  // namespace

std::string given_certificates() {
  const std::string given = named_bundle();
  if (!has_hashed_directory()) return trusted_certificates();
  return given == system_bundle() ? "" : given;
}

std::string trusted_certificates() {
  const std::string system = system_bundle();
  const std::string given = named_bundle();
  // The file may also hold a private key, and this text goes to sandboxes.
  constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE-----";
  constexpr std::string_view kEnd = "-----END CERTIFICATE-----";
  const std::string all = given == system ? system : given + system;
  std::string certificates;
  for (std::size_t end = all.find(kEnd); end != std::string::npos; end = all.find(kEnd, end + 1)) {
    const std::size_t begin = all.rfind("-----BEGIN", end);
    if (begin == std::string::npos || all.compare(begin, kBegin.size(), kBegin) != 0) continue;
    certificates.append(all, begin, end + kEnd.size() - begin).push_back('\n');
  }
  return certificates;
}

TlsServer::TlsServer(std::string_view chain, std::string_view key)
    : context_(make_context(TLS_server_method())) {
  SSL_CTX* context = context_.get();
  expect(SSL_CTX_use_certificate(context, read_certificate(chain).get()), "use the certificate");
  each_certificate(chain, [context, is_own = true](X509* certificate) mutable {
    if (!std::exchange(is_own, false)) expect(SSL_CTX_add1_chain_cert(context, certificate), "use the chain");
  });
  expect(SSL_CTX_use_PrivateKey(context, read_key(key).get()), "use the key with the certificate");
  expect(SSL_CTX_check_private_key(context), "use the key with the certificate");
  SSL_CTX_set_alpn_select_cb(context, choose_protocol, nullptr);
}

TlsServer::TlsServer(SharedKey key) : context_(make_context(TLS_server_method(), std::move(key))) {
  SSL_CTX_set_psk_server_callback(context_.get(), give_key);
}

TlsServer TlsServer::from_files(const std::string& chain, const std::string& key) {
  return in_context(fmt::format("TLS with {} and {}", chain, key),
                    [&] { return TlsServer(read_file(AT_FDCWD, chain), read_file(AT_FDCWD, key)); });
}

Task<> TlsServer::accept(Stream& stream, std::string input) const {
  auto layer = std::make_unique<Layer>(context_.get(), stream.fd(), std::move(input));
  SSL_set_accept_state(layer->ssl());
  return shake_hands(stream, std::move(layer));
}

bool TlsServer::is_valid_for(const std::string& host) const {
  return X509_check_host(SSL_CTX_get0_certificate(context_.get()), host.data(), host.size(), 0, nullptr) == 1;
}

TlsClient::TlsClient(std::string_view trusted) : context_(make_context(TLS_client_method())) {
  SSL_CTX* context = context_.get();
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_default_verify_dir(context);
  each_certificate(
      trusted, [&](X509* certificate) { X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate); });
  SSL_CTX_set_alpn_protos(context, bytes_of(kProtocols), kProtocols.size());
}

// It trusts no certificate, so a server that shows one instead is refused.
TlsClient::TlsClient(SharedKey key) : context_(make_context(TLS_client_method(), std::move(key))) {
  SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_psk_client_callback(context_.get(), offer_key);
}

Task<> TlsClient::connect(Stream& stream, std::string host) const {
  auto layer = std::make_unique<Layer>(context_.get(), stream.fd(), "");
  SSL* ssl = layer->ssl();
  SSL_set_connect_state(ssl);
  SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  expect(SSL_set1_host(ssl, host.c_str()), "name the server");
  if (!Address::parse(host)) expect(SSL_set_tlsext_host_name(ssl, host.c_str()), "name the server");
  return shake_hands(stream, std::move(layer));
}

}  // namespace cubby::crypto
