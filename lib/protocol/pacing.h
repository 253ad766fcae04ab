// How much a stream may have in flight, and how long it waits before it asks.

#ifndef SWITCHML_LIB_PROTOCOL_PACING_H_
#define SWITCHML_LIB_PROTOCOL_PACING_H_

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace switchml::protocol {

// Since any fixed moment. The protocol reads no clock.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();

// Shrinks by a packet for each one lost, and grows by one for every
// kResultsPerPacket results. So an overflowing queue closes it in proportion,
// while rare random loss, which halving would mistake for congestion, does not.
class Window {
 public:
  explicit Window(uint32_t limit)
      : most_(limit * kResultsPerPacket),
        least_(std::min(limit, kMinPackets) * kResultsPerPacket),
        credit_(most_) {}

  uint32_t packets() const { return credit_ / kResultsPerPacket; }
  void OnResult() { credit_ = std::min(credit_ + 1, most_); }
  void OnLoss() { credit_ = std::max(credit_ - kResultsPerPacket, least_); }

 private:
  static constexpr uint32_t kResultsPerPacket = 16;
  // With fewer, no later packet would overtake a lost one.
  static constexpr uint32_t kMinPackets = 16;

  uint32_t most_;
  uint32_t least_;
  uint32_t credit_;
};

// Fires when no result has come for a while. Asking is cheap and harmless, so
// it errs on the early side.
class QueryTimer {
 public:
  Time deadline() const {
    // The pause grows with the silence, so a late rank costs few queries, and
    // a loss after a long wait prolongs it by a quarter at most.
    return fired_ + std::clamp((fired_ - started_) / 4, Patience(), kMaxPause);
  }

  void Restart(Time now) { started_ = fired_ = now; }
  void OnFired(Time now) { fired_ = now; }

  void OnRoundTrip(Time sample) {
    // A sample includes the wait for the slowest rank, which may be minutes.
    round_trip_ += (std::min(sample, 4 * Patience()) - round_trip_) / 8;
  }

 private:
  static constexpr Time kMinPause = std::chrono::milliseconds(2);
  static constexpr Time kMaxPause = std::chrono::milliseconds(500);

  Time Patience() const {
    return std::clamp(2 * round_trip_, kMinPause, kMaxPause);
  }

  Time round_trip_{0};
  Time started_{0};
  Time fired_{0};
};

}  // namespace switchml::protocol

#endif  // SWITCHML_LIB_PROTOCOL_PACING_H_
