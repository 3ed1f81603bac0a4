// Reading, writing and editing files.
#include <algorithm>

#include "api/mcp/tools.hpp"
#include "base/fs.hpp"
#include "wire/guest_frames.hpp"

namespace cubby::api::mcp {
namespace {

using engine::SandboxPtr;
using wire::Operation;

constexpr std::size_t kMaxText = 48_KiB;
constexpr std::size_t kMaxLine = 4_KiB;
constexpr std::size_t kMaxImage = 3840_KiB;  // 5 MiB once it is encoded, which is what models take
constexpr std::size_t kMaxEdited = 16_MiB;
constexpr std::uint64_t kUsualLines = 2000;

struct File {
  SandboxPtr sandbox;
  std::string path;

  Task<std::unique_ptr<sandbox::FileOperation>> start(Operation operation) const {
    return sandbox->start_file_operation(
        {.operation = operation, .path = path, .user = sandbox->settings().user()});
  }
};

Task<File> named_file(Use& use) {
  const std::string given = use.arguments.require("path").string();
  const SandboxPtr sandbox = co_await use.synced_sandbox();
  co_return File{.sandbox = sandbox, .path = Use::place(*sandbox, given)};
}

Task<std::vector<wire::FileInfo>> infos_of(File file, Operation operation) {
  const auto running = co_await file.start(operation);
  wire::FrameReader records(wire::kMaxMessageFromGuest);
  records.feed(co_await running->read_all(kMaxEdited));
  std::vector<wire::FileInfo> infos;
  while (const auto record = records.next()) infos.push_back(wire::decode<wire::FileInfo>(record->payload));
  co_return infos;
}

Task<std::string> listing_of(File file) {
  std::string text;
  for (const wire::FileInfo& entry : co_await infos_of(file, Operation::list)) {
    if (text.size() > kMaxText) co_return text + "[more are left out]";
    text += fmt::format("{}{}\n", printable(entry.name), entry.leads_to_directory ? "/" : "");
  }
  co_return text.empty() ? "[the directory is empty]" : text;
}

// Empty if it is no image that a model can see.
std::string_view image_type(std::string_view start) {
  if (start.starts_with("\x89PNG\r\n")) return "image/png";
  if (start.starts_with("\xFF\xD8\xFF")) return "image/jpeg";
  if (start.starts_with("GIF87a") || start.starts_with("GIF89a")) return "image/gif";
  return start.starts_with("RIFF") && start.size() > 12 && start.substr(8, 4) == "WEBP" ? "image/webp" : "";
}

// Some lines of a file that comes in parts.
class Lines {
 public:
  Lines(std::uint64_t first, std::uint64_t count) : first_(first), end_(first + count) {}

  // False once it has enough.
  bool add(std::string_view part) {
    while (!part.empty()) {
      if (length_ == 0 && (number_ >= end_ || text_.size() > kMaxText)) {
        text_ += fmt::format("[there is more; read on with offset {}]", number_);
        return false;
      }
      const std::string_view piece = part.substr(0, std::min(part.find('\n'), part.size() - 1) + 1);
      part.remove_prefix(piece.size());
      if (number_ >= first_) text_ += piece.substr(0, kMaxLine - std::min(kMaxLine, length_));
      length_ += piece.size();
      if (piece.ends_with('\n')) end_line();
    }
    return true;
  }

  std::string finish() {
    if (length_ > 0) end_line();
    return text_.empty() ? fmt::format("[the file has {}]", count_of(number_ - 1, "line")) : text_;
  }

 private:
  void end_line() {
    if (number_++ >= first_ && length_ > kMaxLine)
      text_ += fmt::format("[this line has {} bytes, and is cut]\n", length_);
    length_ = 0;
  }

  std::uint64_t first_;
  std::uint64_t end_;
  std::uint64_t number_ = 1;
  std::size_t length_ = 0;
  std::string text_;
};

Task<Result> read(Use& use) {
  Lines lines(std::max<std::uint64_t>(use.arguments.count("offset", kMaxSize).value_or(1), 1),
              std::max<std::uint64_t>(use.arguments.count("limit", kMaxSize).value_or(kUsualLines), 1));
  const File file = co_await named_file(use);
  const std::vector<wire::FileInfo> found = co_await infos_of(file, Operation::stat);
  Result result;
  if (!found.empty() && found[0].leads_to_directory) {
    result.text = co_await listing_of(file);
    co_return result;
  }
  const auto reading = co_await file.start(Operation::read);
  std::string part = co_await reading->read();
  if (const std::string_view type = image_type(part); !type.empty()) {
    if (!found.empty() && found[0].size > kMaxImage)
      fail(Errc::too_large, "{} is an image of over {}; make a smaller one with `run`", file.path,
           format_size(kMaxImage));
    part += co_await reading->read_all(kMaxImage - std::min(kMaxImage, part.size()));
    result.text = fmt::format("{}, {}", file.path, format_size(part.size()));
    result.image = {{"type", "image"}, {"mimeType", type}, {"data", base64_encode(part)}};
    co_return result;
  }
  if (part.substr(0, 8_KiB).find('\0') != std::string::npos)
    fail(Errc::invalid_argument, "{} is neither text nor an image; look at it with `run`", file.path);
  while (!part.empty() && !use.caller.is_cancelled && lines.add(part)) part = co_await reading->read();
  result.text = lines.finish();
  co_return result;
}

Task<Result> save(Use& use, File file, std::string contents, std::string news) {
  const auto writing = co_await file.start(Operation::write);
  co_await writing->upload_all(std::move(contents));
  co_return Result{.text = news + use.apply_hint(*file.sandbox)};
}

Task<Result> write(Use& use) {
  const std::string contents = use.arguments.require("content").string();
  const File file = co_await named_file(use);
  const auto turn =
      co_await use.caller.engine.library().turn(use.caller.owner, "editing " + file.sandbox->record().id);
  co_return co_await save(use, file, contents,
                          fmt::format("Wrote {} to {}.", count_of(contents.size(), "byte"), file.path));
}

// Returns how many there were.
std::size_t replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string result;
  std::size_t count = 0;
  std::size_t done = 0;
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, done), ++count) {
    result.append(text, done, at - done).append(to);
    done = at + from.size();
    if (result.size() > 2 * kMaxEdited)
      fail(Errc::too_large, "the file would be over {}", format_size(2 * kMaxEdited));
  }
  text = result.append(text, done);
  return count;
}

Task<Result> edit(Use& use) {
  std::string before = use.arguments.require("old_text").string();
  std::string after = use.arguments.require("new_text").string();
  if (before.empty()) fail(Errc::invalid_argument, "old_text is empty; `write_file` makes a new file");
  const File file = co_await named_file(use);
  // Models send several edits of one file at once.
  const auto turn =
      co_await use.caller.engine.library().turn(use.caller.owner, "editing " + file.sandbox->record().id);
  const auto reading = co_await file.start(Operation::read);
  std::string contents = co_await reading->read_all(kMaxEdited);
  // They also leave out carriage returns.
  if (const std::size_t end = contents.find('\n');
      end != std::string::npos && end > 0 && contents[end - 1] == '\r' &&
      (before + after).find('\r') == std::string::npos &&
      (before.find('\n') == std::string::npos || contents.find(before) == std::string::npos)) {
    for (std::string* text : {&before, &after}) replace_all(*text, "\n", "\r\n");
  }
  const std::size_t count = replace_all(contents, before, after);
  if (count == 0)
    fail(Errc::conflict, "old_text is not in {}; read the file, and copy the text exactly", file.path);
  if (count > 1 && !use.arguments.flag("replace_all"))
    fail(Errc::conflict, "old_text is in {} {} times; add the lines around it, or set replace_all", file.path,
         count);
  co_return co_await save(use, file, std::move(contents),
                          fmt::format("Made {} in {}.", count_of(count, "replacement"), file.path));
}

}  // namespace

std::string Use::place(const engine::Sandbox& sandbox, const std::string& path) {
  if (path.empty()) fail(Errc::invalid_argument, "the path is empty");
  if (path == "~" || path.starts_with("~/"))
    fail(Errc::invalid_argument, "only a shell knows what ~ is; write the path out");
  if (path == ".") return sandbox.settings().directory;
  return path.starts_with('/') ? path : join_path(sandbox.settings().directory, path);
}

std::string git_directory_of(const std::string& path) {
  constexpr std::string_view kGit = "/.git/";
  const std::size_t at = path.find(kGit);
  return at == std::string::npos ? "" : path.substr(0, at + kGit.size());
}

Tools file_tools() {
  return {{"read_file", read}, {"write_file", write}, {"edit_file", edit}};
}

}  // namespace cubby::api::mcp
