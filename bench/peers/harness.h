// Times and checks an all-reduce in the same way, whichever library does it.

#ifndef SWITCHML_BENCH_PEERS_HARNESS_H_
#define SWITCHML_BENCH_PEERS_HARNESS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace switchml::peers {

// One rank of a library, bound to one tensor. Only the harness's thread calls
// it. Failures are exceptions.
class Library {
 public:
  virtual ~Library() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Sums the tensor in place.
  virtual void AllReduce() = 0;
  virtual void Barrier() = 0;

  // Totals that help to explain a result, such as retransmissions.
  virtual std::map<std::string, std::uint64_t> counters() const { return {}; }
};

// A sample is `calls` all-reduces back to back, between two barriers. Short
// calls need many, or the barrier's skew would be most of the time.
struct Schedule {
  int warmups = 1;  // Samples that are checked but not recorded.
  int samples = 1;
  int calls = 1;
};

struct Timings {
  std::vector<double> seconds_per_call;  // One for each sample.
  double cpu_seconds_per_call = 0;       // Of all this process's threads.
};

// Runs the schedule on the tensor to which `library` is bound. Throws
// std::runtime_error if any element of any result is wrong.
Timings Measure(Library& library, std::span<float> tensor,
                const Schedule& schedule);

// Joins the other ranks. The tensor outlives the result.
using Join = std::function<std::unique_ptr<Library>(std::span<float> tensor)>;

// A whole rank: reads the flags, joins, measures, and writes RANK.json in the
// output folder. Returns the exit status.
int Main(int argc, char** argv, const Join& join);

}  // namespace switchml::peers

#endif  // SWITCHML_BENCH_PEERS_HARNESS_H_
