// Shares one small value of each rank with all ranks.

#ifndef SWITCHML_BENCH_GATHER_H_
#define SWITCHML_BENCH_GATHER_H_

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "switchml/switchml.h"

namespace switchml::bench {

// Returns the values in rank order. Each travels in its own lanes of an integer
// sum, with zeros in the others, so no encoding changes its bits.
template <typename T>
std::vector<T> Gather(Communicator& comm, const T& value) {
  using Lanes = std::array<int32_t, sizeof(T) / sizeof(int32_t)>;
  std::vector<Lanes> lanes(comm.size());
  lanes[comm.rank()] = std::bit_cast<Lanes>(value);
  AllReduce(comm, lanes.data(), lanes.data(), lanes.size() * Lanes().size(),
            DType::kInt32);
  std::vector<T> values;
  values.reserve(lanes.size());
  for (const Lanes& bits : lanes) values.push_back(std::bit_cast<T>(bits));
  return values;
}

}  // namespace switchml::bench

#endif  // SWITCHML_BENCH_GATHER_H_
