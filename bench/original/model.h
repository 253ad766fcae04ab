// Reads the CSV file that describes a network's layers to dnn_benchmark.

#ifndef SWITCHML_BENCH_ORIGINAL_MODEL_H_
#define SWITCHML_BENCH_ORIGINAL_MODEL_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace switchml::original {

// Of any number in the file, and of all layers' elements together.
inline constexpr uint64_t kMaxModelNumber = 1'000'000'000'000;

struct Layer {
  bool operator==(const Layer&) const = default;

  uint64_t numel = 0;
  std::chrono::nanoseconds forward{0};
  std::chrono::nanoseconds backward{0};
};

// At least one layer, in the file's order. A failure names `path` and the line.
absl::StatusOr<std::vector<Layer>> ParseModel(const std::string& path,
                                              std::string bytes);

}  // namespace switchml::original

#endif  // SWITCHML_BENCH_ORIGINAL_MODEL_H_
