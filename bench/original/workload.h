// A benchmark's tensors: their values, and the check of their sums.

#ifndef SWITCHML_BENCH_ORIGINAL_WORKLOAD_H_
#define SWITCHML_BENCH_ORIGINAL_WORKLOAD_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "bench/original/flags.h"
#include "switchml/context.h"

namespace switchml::original {

// For one thread. Values differ by rank and by index. Every method needs a
// running context, is called by all workers alike, and throws on failure.
class Workload {
 public:
  // Throws UsageError if the tensors cannot fit in memory.
  Workload(const DataFlags& flags, DataType type, Numel numel, bool inplace);

  // Fills the tensors, and returns once every worker has.
  void Prepare();

  std::shared_ptr<Job> Submit(Numel first, Numel numel);

  // If --verify asks: checks the results of `jobs` jobs on each element.
  void Verify(uint64_t jobs);

 private:
  uint32_t Base(Numel index) const;
  uint32_t Input(Numel index) const;
  void Fill();
  uint64_t CountWrong(uint64_t jobs) const;

  DataFlags flags_;
  const DataType type_;
  uint32_t weight_ = 1;  // This worker's values are the base times this.
  // The elements' bits. `out_` is empty if the jobs are in place.
  std::vector<uint32_t> in_;
  std::vector<uint32_t> out_;
  // Here, so that it outlasts any job.
  uint32_t shared_word_ = 0;
};

}  // namespace switchml::original

#endif  // SWITCHML_BENCH_ORIGINAL_WORKLOAD_H_
