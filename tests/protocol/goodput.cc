// Prints the protocol's goodput under loss, in virtual time, for tuning it.

#include <cstdio>

#include "tests/protocol/simulator.h"

namespace switchml::protocol {
namespace {

Report Measure(int ranks, size_t mebibytes, double loss, size_t queue_bytes) {
  const Path path = {.gigabits = 1, .queue_bytes = queue_bytes, .loss = loss};
  return Simulate({.ranks = std::vector<RankPlan>(ranks, {.window = 712}),
                   .jobs = {{Data::kInt32, mebibytes << 18, true}},
                   .slots = 1424,
                   .lanes = 362,
                   .up = path,
                   .down = path});
}

void PrintRows(int ranks, size_t mebibytes) {
  constexpr size_t kDeep = 8 << 20;
  constexpr size_t kShallow = 64 << 10;
  double lossless = 0;
  for (const size_t queue_bytes : {kDeep, kShallow}) {
    for (const double loss : {0.0, 0.001, 0.01, 0.05}) {
      const Report report = Measure(ranks, mebibytes, loss, queue_bytes);
      if (lossless == 0) lossless = report.goodput;
      std::printf("%5d %4zu %9zu %5.1f%% %6.3f %5.1f%% %9.0f %9.0f %s\n", ranks,
                  mebibytes, queue_bytes >> 10, 100 * loss, report.goodput,
                  100 * report.goodput / lossless, 1.0 * report.queries / ranks,
                  1.0 * report.resends / ranks, report.failure.c_str());
    }
  }
}

}  // namespace
}  // namespace switchml::protocol

int main() {
  std::puts("ranks  MiB queue KiB   loss   Gb/s  share   queries   resends");
  for (const size_t mebibytes : {1, 16}) {
    for (const int ranks : {4, 32}) {
      switchml::protocol::PrintRows(ranks, mebibytes);
    }
  }
}
