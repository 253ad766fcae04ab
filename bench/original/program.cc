#include "bench/original/program.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iostream>

namespace switchml::original {

StartedContext::StartedContext() {
  if (!Context::GetInstance().Start()) {
    throw std::runtime_error("cannot start; see the library's warning");
  }
}

void Await(const Job& job) {
  job.WaitToComplete();
  if (job.GetJobStatus() != FINISHED) {
    throw std::runtime_error("a job failed; see the library's warning");
  }
}

int RunProgram(const char* name, const std::function<void()>& body) {
  constexpr int kExitUsage = 2;
  // Whole lines, and at once: workers may share a pipe, or be killed.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    body();
    if (!std::cout.flush() || std::ferror(stdout) != 0) {
      throw std::runtime_error("cannot write the results to standard output");
    }
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    return dynamic_cast<const UsageError*>(&error) ? kExitUsage : EXIT_FAILURE;
  }
}

}  // namespace switchml::original
