#include "integrations/original/text_file.h"

#include <fcntl.h>
#include <iconv.h>

#include <array>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "lib/support/descriptor.h"
#include "lib/support/status.h"
#include "lib/support/text.h"

namespace switchml::original {
namespace {

absl::Status Unreadable(const std::string& path, int error) {
  return absl::Status(error == ENOENT ? absl::StatusCode::kNotFound
                                      : absl::StatusCode::kPermissionDenied,
                      absl::StrCat("cannot read ", Quoted(path), " (",
                                   std::generic_category().message(error),
                                   "); check the path and its permissions"));
}

// Returns false if `text` is damaged.
bool ConvertUtf16(std::string& text) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return false;
  std::string utf8(2 * text.size(), '\0');
  char* from = text.data();
  char* to = utf8.data();
  size_t unread = text.size();
  size_t room = utf8.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  utf8.resize(utf8.size() - room);
  text = std::move(utf8);
  return unread == 0;
}

}  // namespace

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  // Opening a pipe that has no writer would otherwise wait for ever.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid() || fcntl(file.get(), F_SETFL, 0) != 0) {
    return Unreadable(path, errno);
  }
  std::string bytes;
  std::array<char, 4096> block;
  while (bytes.size() <= kMaxTextBytes) {
    const ssize_t count = read(file.get(), block.data(), block.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) return Unreadable(path, errno);
    if (count > 0) bytes.append(block.data(), count);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      Escaped(path), ": the file is larger than ", kMaxTextBytes >> 20,
      " MiB; check that it is the right one"));
}

absl::Status ForEachLine(const std::string& path, std::string bytes,
                         const LineReader& read) {
  const bool utf16 =
      bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  if ((utf16 && !ConvertUtf16(bytes)) ||
      bytes.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(absl::StrCat(
        Escaped(path), ": the file is not plain text; save it as UTF-8 text"));
  }
  // Text pasted from a web page has no-break spaces.
  const std::string text = absl::StrReplaceAll(
      bytes, {{"\r\n", "\n"}, {"\r", "\n"}, {"\uFEFF", ""}, {"\u00A0", " "}});

  int number = 0;
  for (const absl::string_view padded : absl::StrSplit(text, '\n')) {
    ++number;
    const absl::string_view line = absl::StripAsciiWhitespace(padded);
    if (line.empty()) continue;
    if (const absl::Status status = read(line, number); !status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(Escaped(path), ":", number, ": ", status.message()));
    }
  }
  return absl::OkStatus();
}

std::string Excerpt(absl::string_view text) {
  constexpr size_t kShownBytes = 60;
  return Quoted(absl::StrCat(text.substr(0, kShownBytes))) +
         (text.size() > kShownBytes ? "..." : "");
}

}  // namespace switchml::original
