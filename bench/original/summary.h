// The five lines that end both benchmarks.

#ifndef SWITCHML_BENCH_ORIGINAL_SUMMARY_H_
#define SWITCHML_BENCH_ORIGINAL_SUMMARY_H_

#include <chrono>
#include <string>
#include <vector>

namespace switchml::original {

// There is at least one duration. Its rate is `work` over its nanoseconds.
std::string Summarize(std::vector<std::chrono::nanoseconds> durations,
                      double work, const char* unit);

}  // namespace switchml::original

#endif  // SWITCHML_BENCH_ORIGINAL_SUMMARY_H_
