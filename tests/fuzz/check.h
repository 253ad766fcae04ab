// How a fuzzer states an invariant.

#ifndef SWITCHML_TESTS_FUZZ_CHECK_H_
#define SWITCHML_TESTS_FUZZ_CHECK_H_

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

// libFuzzer catches the abort, and saves the input.
#define FUZZ_CHECK(condition)                                         \
  do {                                                                \
    if (condition) break;                                             \
    std::fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, \
                 #condition);                                         \
    std::abort();                                                     \
  } while (false)

namespace switchml::fuzz {

// No input may forge a line of a log, or steer a terminal.
inline bool IsOneLine(const std::string& message) {
  return !message.empty() &&
         std::ranges::none_of(message, [](unsigned char c) { return c < ' '; });
}

}  // namespace switchml::fuzz

#endif  // SWITCHML_TESTS_FUZZ_CHECK_H_
