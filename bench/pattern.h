// The benchmark's inputs, and the check of their sum.

#ifndef SWITCHML_BENCH_PATTERN_H_
#define SWITCHML_BENCH_PATTERN_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "switchml/collectives.h"

namespace switchml::bench {

// The bits of one float32 or int32.
using Element = uint32_t;

// Inputs repeat after this many elements, so the cost of the reference sum does
// not grow with the tensor. A prime, so that a misplaced chunk still shows.
inline constexpr size_t kPeriod = 65521;

// Pseudo-random inputs that differ by seed, rank and index. Integers use all 32
// bits. Floats have either sign, a full mantissa and a magnitude from 0.5 to 1,
// so a lost or doubled contribution is far beyond any encoding's error.
struct Pattern {
  void Fill(int rank, std::span<Element> input) const;

  // How many elements of `result` are not the sum of all ranks' inputs.
  size_t CountWrong(std::span<const Element> result) const;

  DType dtype = DType::kFloat32;  // Or kInt32.
  int ranks = 1;
  uint64_t seed = 0;
  // Whether a float sum may be anywhere within fixed32's bound. If not, it must
  // be the sum in rank order, bit for bit.
  bool allow_fixed32 = false;
};

}  // namespace switchml::bench

#endif  // SWITCHML_BENCH_PATTERN_H_
