// How both benchmarks start, wait and fail.

#ifndef SWITCHML_BENCH_ORIGINAL_PROGRAM_H_
#define SWITCHML_BENCH_ORIGINAL_PROGRAM_H_

#include <functional>
#include <stdexcept>

#include "switchml/context.h"

namespace switchml::original {

// A wrong flag or model file.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Runs the context for as long as it lives. Make it after the buffers, so that
// no job outlasts them.
class StartedContext {
 public:
  // Throws if the context cannot start.
  StartedContext();
  ~StartedContext() { Context::GetInstance().Stop(); }
  StartedContext(const StartedContext&) = delete;
  StartedContext& operator=(const StartedContext&) = delete;
};

// Waits for the job, and throws if it has failed.
void Await(const Job& job);

// Returns the exit code: 2 after a UsageError, and 1 after any other exception.
int RunProgram(const char* name, const std::function<void()>& body);

}  // namespace switchml::original

#endif  // SWITCHML_BENCH_ORIGINAL_PROGRAM_H_
