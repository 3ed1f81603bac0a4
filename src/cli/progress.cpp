#include "cli/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"

namespace cubby::cli {
namespace {

constexpr std::size_t kBarWidth = 24;
constexpr std::size_t kMaxBars = 8;
constexpr std::size_t kMaxHeld = 256_KiB;

// On a terminal, the layers that are under way have a bar each, beneath all that has been printed.
class Display {
 public:
  explicit Display(bool quiet) : quiet_(quiet) {
    winsize size{};
    if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0) columns_ = size.ws_col > 0 ? size.ws_col : 80;
  }

  void take(const Json& event) {
    const std::string kind = event.value("event", "");
    if (kind == "layer") return take_layer(event);
    if (kind == "status") return add_line(printable(event.at("text").get<std::string>()));
    if (kind != "output") return;
    const std::string text = exact_bytes(event, "text");
    (quiet_ ? held_ : text_) += text;
    held_.erase(0, held_.size() - std::min(held_.size(), kMaxHeld));
    if (!quiet_ && !text.empty()) is_in_line_ = !text.ends_with('\n');
  }

  void draw() {
    std::string all = drawn_ > 0 ? fmt::format("\x1b[{}A\x1b[J", drawn_) : "";
    all += std::exchange(text_, {});
    drawn_ = columns_ > 0 ? std::min(bars_.size(), kMaxBars) : 0;
    for (std::size_t at = 0; at < drawn_; ++at) all += bars_[at].second.substr(0, columns_ - 1) + "\n";
    print_to_stderr(all);
  }

  void finish(bool has_failed) {
    if (has_failed && !held_.empty()) text_ += held_ + (held_.ends_with('\n') ? "" : "\n");
    if (is_in_line_) text_ += '\n';
    bars_.clear();
    draw();
  }

 private:
  void add_line(const std::string& line) {
    text_ += (std::exchange(is_in_line_, false) ? "\n" : "") + line + "\n";
  }

  void take_layer(const Json& event) {
    const std::string digest = event.at("digest");
    const std::string name = printable(cut(digest, ':').second.substr(0, 12));
    const std::string state = printable(event.at("state").get<std::string>());
    const std::uint64_t total = event.at("total");
    auto bar = std::ranges::find(bars_, digest, &decltype(bars_)::value_type::first);
    if (state == "done" || state == "cached") {
      if (bar != bars_.end()) bars_.erase(bar);
      return add_line(fmt::format("{}  {:<11}  {}", name, state, format_size(total)));
    }
    const std::uint64_t done = std::min(event.at("done").get<std::uint64_t>(), total);
    const std::string filled(total > 0 ? kBarWidth * done / total : 0, '=');
    if (bar == bars_.end()) bar = bars_.insert(bar, {digest, ""});
    bar->second = fmt::format("{}  {:<11}  [{:<{}}] {} of {}", name, state, filled, kBarWidth,
                              format_size(done), format_size(total));
  }

  bool quiet_;
  std::size_t columns_ = 0;  // unless it is no terminal
  std::string text_;
  std::string held_;
  bool is_in_line_ = false;
  std::vector<std::pair<std::string, std::string>> bars_;
  std::size_t drawn_ = 0;
};

}  // namespace

Json follow_progress(Connection& connection, bool quiet) {
  Display display(quiet);
  Json result;
  try {
    each_batch_of_lines(connection, [&](const std::vector<std::string_view>& lines) {
      for (const std::string_view line : lines) {
        Json event = Json::parse(line);
        if (event.contains("error")) throw_api_error(line);
        if (event.contains("result")) result = std::move(event["result"]);
        display.take(event);
      }
      display.draw();
    });
    if (result.is_null()) fail(Errc::unavailable, "the daemon's answer ended too soon");
  } catch (const Error&) {
    display.finish(/*has_failed=*/true);
    throw;
  }
  display.finish(/*has_failed=*/false);
  return result;
}

}  // namespace cubby::cli
