// The part of Stream that finds lost packets: when it asks, and what it makes
// of the answers. docs/protocol.md gives the rules under "Loss".

#include <algorithm>
#include <utility>

#include "lib/protocol/stream.h"

namespace switchml::protocol {
namespace {

// Unanswered at once. A small query may draw a whole result, so a window of
// them would flood the way back. This many still cover a lost run.
constexpr uint32_t kMaxQueries = 64;

}  // namespace

// `lost` is whether the answer shows that a packet of this rank's was.
void Stream::OnAnswer(const Slot& slot, bool lost, Time now) {
  answered_in_silence_ = true;
  answered_serial_ = std::max(answered_serial_, slot.query_serial);
  if (lost) timer_.OnLoss(now);
  // The path has drained up to the timer's query. What still has no result was
  // either lost or waits for another rank, and only asking tells which.
  if (slot.state == State::kAskedOnTimer && (lost || timer_.suspects_loss())) {
    drained_serial_ = std::max(drained_serial_, slot.query_serial);
  }
}

void Stream::OnHeld(uint32_t index, Time now) {
  OnAnswer(slots_[index], false, now);
  SetHeld(slots_[index], true);
  Unlink(index);
  Link(index, State::kSent);
}

void Stream::OnMissing(uint32_t index, Time now) {
  Slot& slot = slots_[index];
  OnAnswer(slot, true, now);
  window_.OnLoss();
  SetHeld(slot, false);
  Unlink(index);
  slot.state = State::kLost;
  ++lost_;
  PushBehind(slot.position);
}

size_t Stream::NextQuery(Time now, uint8_t* packet) {
  if (outstanding() == 0) return 0;

  // The timer asks about the newest packet, which nothing can overtake, and the
  // oldest position, which some rank can always unblock.
  if (std::exchange(ask_oldest_, false)) {
    const Slot& oldest = slots_[oldest_slot_];
    if (oldest.state == State::kSent || IsAsked(oldest)) {
      return WriteQuery(oldest_slot_, State::kAskedOnTimer, now, packet);
    }
  }
  if (now >= deadline()) {
    timer_.OnFired(now);
    const uint32_t newest = asked_.empty() ? flights_.back() : asked_.back();
    ask_oldest_ = newest != oldest_slot_;
    return WriteQuery(newest, State::kAskedOnTimer, now, packet);
  }

  const uint64_t overdue_serial = std::max(overtaken_serial_, drained_serial_);
  if (!asked_.empty() && slots_[asked_.front()].latest_serial <
                             std::max(answered_serial_, overdue_serial)) {
    return WriteQuery(asked_.front(), State::kAsked, now, packet);
  }
  if (!flights_.empty() && asked_.size() < kMaxQueries &&
      slots_[flights_.front()].latest_serial < overdue_serial) {
    return WriteQuery(flights_.front(), State::kAsked, now, packet);
  }
  return 0;
}

size_t Stream::WriteQuery(uint32_t index, State state, Time now,
                          uint8_t* packet) {
  Slot& slot = slots_[index];
  // Answers look alike, so one proves only that the first query had its turn.
  if (!IsAsked(slot)) slot.query_serial = next_serial_;
  Unlink(index);
  Link(index, state);
  timer_.Postpone(now);
  ++queries_;
  Header header = HeaderOf(index, SpanAt(slot.position));
  header.flags = kQuery;
  return WriteHeader(header, packet);
}

}  // namespace switchml::protocol
