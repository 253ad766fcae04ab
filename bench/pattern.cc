#include "bench/pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace switchml::bench {
namespace {

constexpr Element kSignAndMantissa = 0x807fffff;
constexpr Element kHalf = std::bit_cast<Element>(0.5F);

// The SplitMix64 generator's output function.
uint64_t Mix(uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

Element Input(const Pattern& pattern, int rank, size_t index) {
  const auto bits =
      static_cast<Element>(Mix(Mix(pattern.seed) + rank * kPeriod + index));
  return pattern.dtype == DType::kInt32 ? bits
                                        : (bits & kSignAndMantissa) | kHalf;
}

// The right results at one index.
struct Expected {
  bool Accepts(Element result) const {
    return result == exact ||
           std::abs(std::bit_cast<float>(result) - true_sum) < tolerance;
  }

  Element exact = 0;
  double true_sum = 0;
  double tolerance = 0;
};

Expected ExpectedInteger(const Pattern& pattern, size_t index) {
  Expected expected;
  for (int rank = 0; rank < pattern.ranks; ++rank) {
    expected.exact += Input(pattern, rank, index);
  }
  return expected;
}

Expected ExpectedFloat(const Pattern& pattern, size_t index) {
  Expected expected;
  float in_rank_order = 0;
  for (int rank = 0; rank < pattern.ranks; ++rank) {
    const auto input = std::bit_cast<float>(Input(pattern, rank, index));
    in_rank_order += input;
    expected.true_sum += input;
  }
  expected.exact = std::bit_cast<Element>(in_rank_order);
  if (pattern.allow_fixed32) {
    // n^2 * M * 2^-30 for magnitudes below M = 1, plus one rounding.
    const double bound = pattern.ranks * pattern.ranks * 0x1p-30;
    expected.tolerance =
        bound + (std::abs(expected.true_sum) + bound) * 0x1p-24;
  }
  return expected;
}

}  // namespace

void Pattern::Fill(int rank, std::span<Element> input) const {
  for (size_t i = 0; i < std::min(input.size(), kPeriod); ++i) {
    input[i] = Input(*this, rank, i);
  }
  for (size_t start = kPeriod; start < input.size(); start += kPeriod) {
    std::copy_n(input.begin(), std::min(kPeriod, input.size() - start),
                input.begin() + start);
  }
}

size_t Pattern::CountWrong(std::span<const Element> result) const {
  std::vector<Expected> expected(std::min(result.size(), kPeriod));
  for (size_t i = 0; i < expected.size(); ++i) {
    expected[i] = dtype == DType::kInt32 ? ExpectedInteger(*this, i)
                                         : ExpectedFloat(*this, i);
  }
  size_t wrong = 0;
  for (size_t i = 0; i < result.size(); ++i) {
    if (!expected[i % kPeriod].Accepts(result[i])) ++wrong;
  }
  return wrong;
}

}  // namespace switchml::bench
