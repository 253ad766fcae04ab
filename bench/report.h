// Prints the benchmark's results on standard output.

#ifndef SWITCHML_BENCH_REPORT_H_
#define SWITCHML_BENCH_REPORT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "bench/flags.h"
#include "bench/measure.h"
#include "switchml/switchml.h"

namespace switchml::bench {

struct Row {
  Case test;
  Measurement out_of_place;
  Measurement in_place;
};

struct Summary {
  std::optional<uint64_t> wrong;  // Over all rows, if they were checked.
  double average_busbw = 0;
  std::vector<Counters> counters;  // By rank.
};

// Only rank 0 has one.
class Report {
 public:
  virtual ~Report() = default;

  virtual void Add(const Row& row) = 0;
  virtual void Finish(const Summary& summary) = 0;
};

// nccl-tests' table, printed row by row.
std::unique_ptr<Report> MakeTableReport(const Flags& flags,
                                        const Options& options);

// One document, printed at the end.
std::unique_ptr<Report> MakeJsonReport(const Flags& flags,
                                       const Options& options);

}  // namespace switchml::bench

#endif  // SWITCHML_BENCH_REPORT_H_
