#include "gateway/tap.hpp"

namespace cubby::gateway {

void Tap::on_request(const http::Head& request) {
  asking_ = unanswered_.emplace_back(std::make_shared<replay::ExchangeTake>(tape_, origin_, is_secure_));
  asking_->set_request(request);
}

http::Reader::Filter Tap::request_filter() {
  return [this](std::string& part, bool /*is_last*/) { asking_->add_to_request(part); };
}

http::Reader::Filter Tap::on_response(const http::Head& response, http::Reader::Filter mask) {
  constexpr unsigned kSwitching = 101;
  if (unanswered_.empty() || (response.status < 200 && response.status != kSwitching)) return mask;
  const std::shared_ptr<replay::ExchangeTake> take = std::move(unanswered_.front());
  unanswered_.pop_front();
  take->set_response(response);
  return [take, mask = std::move(mask)](std::string& part, bool is_last) {
    if (mask) mask(part, is_last);
    take->add_to_response(part);
    if (is_last) take->end(replay::Exchange::Ending::whole);
  };
}

}  // namespace cubby::gateway
