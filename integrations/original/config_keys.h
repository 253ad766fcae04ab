// The keys of switchml.cfg: their fields, and the values that they may have.

#ifndef SWITCHML_INTEGRATIONS_ORIGINAL_CONFIG_KEYS_H_
#define SWITCHML_INTEGRATIONS_ORIGINAL_CONFIG_KEYS_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "switchml/context.h"

namespace switchml::original {

struct Key {
  // A failure names the key, the text and the remedy, and changes nothing.
  absl::Status Set(absl::string_view text) const;

  // What Set() would read as the field's present value.
  std::string Get() const;

  absl::string_view section = {};
  absl::string_view name;
  std::variant<uint16_t*, uint32_t*, uint64_t*, float*, double*, bool*,
               std::string*>
      field;
  uint64_t least = 0;                           // Of a whole number.
  std::vector<absl::string_view> choices = {};  // Of text, unless empty.
  bool is_host = false;
};

// Every key, section by section, pointing into `config`.
std::vector<Key> KeysOf(Config& config);

// Checks fields that a program may have set, and then rounds as the original
// does. Choices end in lower case.
absl::Status Normalize(Config& config);

}  // namespace switchml::original

#endif  // SWITCHML_INTEGRATIONS_ORIGINAL_CONFIG_KEYS_H_
