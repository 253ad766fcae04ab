// Times and checks all-reduce at one size.

#ifndef SWITCHML_BENCH_MEASURE_H_
#define SWITCHML_BENCH_MEASURE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "bench/flags.h"
#include "bench/pattern.h"
#include "switchml/switchml.h"

namespace switchml::bench {

struct Case {
  size_t bytes() const { return count * sizeof(Element); }

  size_t count = 0;
  NamedType type;
  NamedOp op;
};

// The same on every rank.
struct Measurement {
  double time_us = 0;  // Of one call.
  double algbw = 0;    // The tensor's size over that time, in GB/s.
  double busbw = 0;    // What a ring's links would carry to match it, in GB/s.
  std::optional<uint64_t> wrong;  // Elements, over all ranks, if checked.
};

enum class Placement { kOutOfPlace, kInPlace };

// One rank's communicator and buffers, for one thread. Throws Error.
class Meter {
 public:
  // Joins the session. `flags` must outlive this.
  Meter(const Flags& flags, const Options& options);

  Communicator& comm() { return comm_; }

  // Every rank calls it with the same arguments.
  Measurement Measure(const Case& test, Placement placement);

 private:
  // Returns the seconds that `calls` all-reduces took on this rank.
  double Time(const Case& test, Placement placement, size_t calls);
  size_t CountWrong(const Case& test, Placement placement);

  // Makes `calls` all-reduces, on the buffers' first `slices` tensors in turn.
  void Run(const Case& test, Placement placement, size_t calls, size_t slices);

  Pattern NextPattern(const Case& test);
  Element* Input(Placement placement) const;

  const Flags& flags_;
  const bool allow_fixed32_;
  const size_t capacity_;  // Of each buffer, in elements.
  uint64_t seed_ = 0;
  std::unique_ptr<Element[]> in_;
  std::unique_ptr<Element[]> out_;
  Communicator comm_;  // Last, so that it lets go of the buffers first.
};

}  // namespace switchml::bench

#endif  // SWITCHML_BENCH_MEASURE_H_
