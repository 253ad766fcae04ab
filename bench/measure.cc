#include "bench/measure.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <deque>
#include <new>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "bench/gather.h"

namespace switchml::bench {
namespace {

// Keeps the queue from running dry, and its memory from growing with -n.
constexpr size_t kMaxQueued = 1024;

// A float below 1 can double this often and stay clear of the top binade.
constexpr size_t kSafeDoublings = 120;

// A NaN, so that a float which the library never wrote is always wrong.
constexpr Element kPoison = 0xffffffff;

std::unique_ptr<Element[]> Allocate(size_t count) {
  try {
    return std::make_unique_for_overwrite<Element[]>(count);
  } catch (const std::bad_alloc&) {
    throw std::runtime_error(absl::StrCat("no memory for two buffers of ",
                                          count * sizeof(Element),
                                          " bytes; lower -e"));
  }
}

bool AllowsFixed32(const Options& options) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(options.encoding)) !=
         "exact";
}

double Combine(const std::vector<double>& times, Average average) {
  switch (average) {
    case Average::kRankZero:
      return times.front();
    case Average::kMin:
      return *std::min_element(times.begin(), times.end());
    case Average::kMax:
      return *std::max_element(times.begin(), times.end());
    case Average::kMean:
      break;
  }
  return std::accumulate(times.begin(), times.end(), 0.0) / times.size();
}

}  // namespace

Meter::Meter(const Flags& flags, const Options& options)
    : flags_(flags),
      allow_fixed32_(AllowsFixed32(options)),
      capacity_(flags.max_bytes / sizeof(Element)),
      in_(Allocate(capacity_)),
      out_(Allocate(capacity_)),
      comm_(options) {}

Measurement Meter::Measure(const Case& test, Placement placement) {
  Time(test, placement, flags_.warmup_iters);
  const size_t calls = static_cast<size_t>(flags_.iters) * flags_.agg_iters;
  const double own_seconds = Time(test, placement, calls) / calls;
  const double seconds = Combine(Gather(comm_, own_seconds), flags_.average);

  Measurement result;
  result.time_us = seconds * 1e6;
  result.algbw = test.bytes() / seconds / 1e9;
  result.busbw = result.algbw * 2 * (comm_.size() - 1) / comm_.size();
  if (flags_.check_iters > 0) {
    const std::vector<size_t> wrong =
        Gather(comm_, CountWrong(test, placement));
    result.wrong = std::accumulate(wrong.begin(), wrong.end(), uint64_t{0});
  }
  return result;
}

double Meter::Time(const Case& test, Placement placement, size_t calls) {
  // Calls that share a buffer wait for each other, so each gets its own slice
  // as far as the buffers reach.
  const size_t slices =
      test.count == 0 ? 1 : std::min(capacity_ / test.count, calls);
  // In place, each call multiplies the values by the number of ranks. Infinity
  // would time another code path, so the clock stops for fresh inputs in time.
  const size_t doublings = std::bit_width(comm_.size() - 1U);
  const size_t batch = placement == Placement::kInPlace && doublings > 0
                           ? slices * (kSafeDoublings / doublings)
                           : calls;

  std::chrono::duration<double> elapsed(0);
  for (size_t done = 0; done < calls; done += batch) {
    const size_t used = slices * test.count;
    std::fill_n(out_.get(), used, kPoison);  // Keeps page faults off the clock.
    NextPattern(test).Fill(comm_.rank(), {Input(placement), used});
    Barrier(comm_);
    const auto start = std::chrono::steady_clock::now();
    Run(test, placement, std::min(batch, calls - done), slices);
    elapsed += std::chrono::steady_clock::now() - start;
  }
  return elapsed.count();
}

size_t Meter::CountWrong(const Case& test, Placement placement) {
  size_t wrong = 0;
  for (int check = 0; check < flags_.check_iters; ++check) {
    const Pattern pattern = NextPattern(test);
    std::fill_n(out_.get(), test.count, kPoison);
    pattern.Fill(comm_.rank(), {Input(placement), test.count});
    Run(test, placement, /*calls=*/1, /*slices=*/1);
    wrong += pattern.CountWrong({out_.get(), test.count});
  }
  return wrong;
}

void Meter::Run(const Case& test, Placement placement, size_t calls,
                size_t slices) {
  std::deque<Request> queued;
  for (size_t call = 0; call < calls; ++call) {
    const size_t offset = call % slices * test.count;
    const Element* in = Input(placement) + offset;
    Element* out = out_.get() + offset;
    if (flags_.blocking) {
      AllReduce(comm_, in, out, test.count, test.type.dtype, test.op.op);
      continue;
    }
    if (queued.size() == kMaxQueued) {
      queued.front().Wait();
      queued.pop_front();
    }
    queued.push_back(AllReduceAsync(comm_, in, out, test.count, test.type.dtype,
                                    test.op.op));
  }
  // Requests finish in order, and a failure fails all later ones.
  if (!queued.empty()) queued.back().Wait();
}

// A new seed each time, so that an earlier call's result is never right.
Pattern Meter::NextPattern(const Case& test) {
  return {.dtype = test.type.dtype,
          .ranks = comm_.size(),
          .seed = ++seed_,
          .allow_fixed32 = allow_fixed32_};
}

Element* Meter::Input(Placement placement) const {
  return placement == Placement::kInPlace ? out_.get() : in_.get();
}

}  // namespace switchml::bench
