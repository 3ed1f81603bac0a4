// What every user of libcurl needs.
#pragma once

#include <curl/curl.h>

#include <memory>
#include <string>

#include "base/host.hpp"

namespace cubby::fetch {

class List {
 public:
  void add(const std::string& line) { first_.reset(curl_slist_append(first_.release(), line.c_str())); }
  curl_slist* get() const { return first_.get(); }

 private:
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> first_{nullptr, curl_slist_free_all};
};

CURL* new_handle();
// The URL, our name, and how long a server may take to answer or be silent.
void aim(CURL* curl, const Url& url);
// Those, and the directory that SSL_CERT_DIR names. `certificates` must outlive the transfer.
void trust(CURL* curl, const std::string& certificates);

}  // namespace cubby::fetch
