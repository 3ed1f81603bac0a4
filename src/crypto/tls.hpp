// TLS 1.2 and later, as a layer of a stream. Only HTTP/1.1 is offered over it.
#pragma once

#include <memory>
#include <string>

#include "async/stream.hpp"

struct ssl_ctx_st;

namespace cubby::crypto {

// The certificates that this machine trusts, as PEM: SSL_CERT_FILE, and the system's bundle.
std::string trusted_certificates();
// Those of SSL_CERT_FILE, and the system's only if OpenSSL cannot find them one by one, which is far quicker.
std::string given_certificates();

// Each side proves that it has this key, and neither has a certificate.
struct SharedKey {
  std::string bytes;
};

// A handshake throws if it fails, or takes more than 15 seconds. A side may go while its streams live on.
class TlsServer {
 public:
  // Both are PEM. The chain starts with the server's own certificate.
  TlsServer(std::string_view chain, std::string_view key);
  explicit TlsServer(SharedKey key);
  static TlsServer from_files(const std::string& chain, const std::string& key);

  // `input` is what has been read from the stream already.
  Task<> accept(Stream& stream, std::string input = "") const;
  bool is_valid_for(const std::string& host) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

class TlsClient {
 public:
  // It trusts those certificates, and the directory of them that OpenSSL or SSL_CERT_DIR names. It blocks.
  explicit TlsClient(std::string_view trusted);
  explicit TlsClient(SharedKey key);

  // Nothing is sent over it unless the server proves that it is `host`.
  Task<> connect(Stream& stream, std::string host) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace cubby::crypto
