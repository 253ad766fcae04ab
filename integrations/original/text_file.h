// Reads a small text file as editors and spreadsheets save it.

#ifndef SWITCHML_INTEGRATIONS_ORIGINAL_TEXT_FILE_H_
#define SWITCHML_INTEGRATIONS_ORIGINAL_TEXT_FILE_H_

#include <cstddef>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace switchml::original {

inline constexpr size_t kMaxTextBytes = 4 << 20;

// Fails with kNotFound if nothing has that path, kPermissionDenied if it cannot
// be read, and kInvalidArgument if it is larger than kMaxTextBytes.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// Gets a line without the blanks around it, and its number from 1.
using LineReader = std::function<absl::Status(absl::string_view, int)>;

// Gives `read` every line that is not blank, until it fails. `bytes` are UTF-8,
// or UTF-16 with a byte order mark. A failure opens with `path` and the line.
absl::Status ForEachLine(const std::string& path, std::string bytes,
                         const LineReader& read);

// The start of a user's text, in quotes and fit for a message.
std::string Excerpt(absl::string_view text);

}  // namespace switchml::original

#endif  // SWITCHML_INTEGRATIONS_ORIGINAL_TEXT_FILE_H_
