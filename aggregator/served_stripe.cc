#include "aggregator/served_stripe.h"

#include <utility>

#include "aggregator/reduce.h"

namespace switchml::aggregator {
namespace {

// Enough to repair a lost run with one send.
constexpr size_t kMaxAnswers = 64;

}  // namespace

ServedStripe::ServedStripe(const protocol::Stripe& stripe)
    : table_(stripe, Reduce), channels_(stripe.ranks) {
  results_.reserve(stripe.slots);
  answers_.reserve(kMaxAnswers);
  answer_memory_.reserve(kMaxAnswers * stripe.packet_bytes());
}

void ServedStripe::Attach(int rank,
                          std::unique_ptr<backends::Channel> channel) {
  channels_[rank] = std::move(channel);
}

void ServedStripe::Serve(int rank, backends::Inbox& inbox) {
  channels_[rank]->Receive(inbox);
  Serve(rank, inbox.packets);
}

void ServedStripe::Serve(int rank, std::span<const backends::Packet> packets) {
  backends::Channel& channel = *channels_[rank];
  for (const backends::Packet packet : packets) {
    // A new channel may catch a packet of another rank while it is set up.
    if (!protocol::IsFrom(rank, packet)) continue;
    const protocol::Outcome outcome = table_.Accept(packet);
    if (outcome.verdict == protocol::Verdict::kCompleted) {
      results_.push_back(outcome.reply);
    } else if (outcome.verdict == protocol::Verdict::kAnswered) {
      KeepAnswer(outcome.reply, channel);
    }
  }
  SendResults();
  SendAnswers(channel);
}

void ServedStripe::KeepAnswer(backends::Packet answer,
                              backends::Channel& channel) {
  if (answers_.size() == kMaxAnswers) SendAnswers(channel);
  const auto copy =
      answer_memory_.insert(answer_memory_.end(), answer.begin(), answer.end());
  answers_.emplace_back(&*copy, answer.size());
}

void ServedStripe::SendAnswers(backends::Channel& channel) {
  channel.Send(answers_);
  answers_.clear();
  answer_memory_.clear();
}

void ServedStripe::SendResults() {
  if (results_.empty()) return;
  // A round is complete only once every rank has been attached and heard.
  for (const auto& channel : channels_) channel->Send(results_);
  results_.clear();
}

}  // namespace switchml::aggregator
