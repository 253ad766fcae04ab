// How far a rank has got: what its engine tells the controller.

#ifndef SWITCHML_LIB_COLLECTIVES_PROGRESS_H_
#define SWITCHML_LIB_COLLECTIVES_PROGRESS_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>

#include "switchml/communicator.h"

namespace switchml::collectives {

struct Progress {
  Counters counters;
  uint64_t submitted = 0;
  // Since an unfinished collective last made progress.
  std::chrono::nanoseconds waiting{0};
  std::string last_calls;
};

// How long a rank waits in silence before it warns.
inline std::chrono::nanoseconds WarningTime(std::chrono::nanoseconds timeout) {
  return std::min<std::chrono::nanoseconds>(timeout / 2,
                                            std::chrono::minutes(1));
}

}  // namespace switchml::collectives

#endif  // SWITCHML_LIB_COLLECTIVES_PROGRESS_H_
