// One simulated link: decides when, and how often, each run arrives.

#ifndef SWITCHML_TESTS_PROTOCOL_LINK_H_
#define SWITCHML_TESTS_PROTOCOL_LINK_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "tests/protocol/random.h"
#include "tests/protocol/scenario.h"

namespace switchml::protocol {

class Link {
 public:
  struct Arrivals {
    std::optional<Time> first;
    std::optional<Time> duplicate;
  };

  Link(const Path& path, double speed, uint64_t seed)
      : path_(path), random_(seed) {
    path_.gigabits *= speed;
  }

  uint32_t run_packets() const { return path_.run_packets; }

  // Carries a run of `packets`, each of `bytes`.
  Arrivals Carry(size_t packets, size_t bytes, Time now, const Fate& fate);

 private:
  Time TimeToSend(size_t bytes) const;
  bool Loses();

  Path path_;
  Random random_;
  Time free_at_{0};
  uint32_t burst_left_ = 0;
};

}  // namespace switchml::protocol

#endif  // SWITCHML_TESTS_PROTOCOL_LINK_H_
