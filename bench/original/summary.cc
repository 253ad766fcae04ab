#include "bench/original/summary.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace switchml::original {

std::string Summarize(std::vector<std::chrono::nanoseconds> durations,
                      double work, const char* unit) {
  std::ranges::sort(durations);
  double sum = 0;
  for (const auto duration : durations) sum += duration.count();
  const double mean = sum / durations.size();
  double squares = 0;
  for (const auto duration : durations) {
    squares += std::pow(duration.count() - mean, 2);
  }
  const auto line = [&](const char* name, double ns) {
    return absl::StrCat(name, " ", std::llround(ns), " ns ", work / ns, " ",
                        unit, "\n");
  };
  return absl::StrCat(line("Min", durations.front().count()),
                      line("Max", durations.back().count()),
                      line("Median", durations[durations.size() / 2].count()),
                      line("Mean", mean), "Std dev ",
                      std::sqrt(squares / durations.size()), " ns\n");
}

}  // namespace switchml::original
