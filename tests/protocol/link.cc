#include "tests/protocol/link.h"

#include <algorithm>

namespace switchml::protocol {
namespace {

constexpr size_t kFramingBytes = 42;  // Ethernet, IPv4 and UDP headers.

}  // namespace

Link::Arrivals Link::Carry(size_t packets, size_t bytes, Time now,
                           const Fate& fate) {
  const Time sent =
      std::max(now, free_at_) + TimeToSend(packets * (bytes + kFramingBytes));
  if (path_.queue_bytes != 0 && sent - now > TimeToSend(path_.queue_bytes)) {
    return {};
  }
  free_at_ = sent;
  if (Loses() || fate.lost) return {};

  Time arrival = sent + path_.latency;
  if (random_.Chance(path_.reordering)) {
    arrival += random_.UpTo(path_.reorder_delay);
  }
  if (fate.duplicate_after) return {arrival, arrival + *fate.duplicate_after};
  if (random_.Chance(path_.duplicates)) {
    return {arrival, arrival + random_.UpTo(path_.duplicate_delay)};
  }
  return {arrival, std::nullopt};
}

Time Link::TimeToSend(size_t bytes) const {
  if (path_.gigabits == 0) return Time(0);
  return Time(static_cast<int64_t>(8.0 * bytes / path_.gigabits));
}

bool Link::Loses() {
  if (burst_left_ == 0 && random_.Chance(path_.bursts)) {
    burst_left_ = random_.Between(1, path_.burst_packets);
  }
  if (burst_left_ == 0) return random_.Chance(path_.loss);
  --burst_left_;
  return true;
}

}  // namespace switchml::protocol
