#include "aggregator/served_stripe.h"

#include <utility>

#include "aggregator/reduce.h"

namespace switchml::aggregator {
namespace {

using protocol::Verdict;

// Enough to repair a lost run with one send.
constexpr size_t kMaxAnswers = 64;

}  // namespace

ServedStripe::ServedStripe(const protocol::Stripe& stripe, Traffic& traffic)
    : table_(stripe, Reduce), traffic_(traffic), channels_(stripe.ranks) {
  results_.reserve(stripe.slots);
  declined_.reserve(stripe.slots);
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
  traffic_.packets_received += packets.size();
  for (const backends::Packet packet : packets) {
    traffic_.bytes_received += packet.size();
    // A new channel may catch a packet of another rank while it is set up.
    const protocol::Outcome outcome =
        protocol::IsFrom(rank, packet) ? table_.Accept(packet)
                                       : protocol::Outcome{Verdict::kRefused};
    switch (outcome.verdict) {
      case Verdict::kAdded:
        break;
      case Verdict::kCompleted:
        results_.push_back(outcome.reply);
        declined_.push_back(outcome.declined);
        some_declined_ |= outcome.declined != nullptr;
        break;
      case Verdict::kAnswered:
        KeepAnswer(outcome.reply, channel);
        break;
      case Verdict::kDuplicate:
        ++traffic_.duplicate;
        break;
      case Verdict::kStale:
        ++traffic_.stale;
        break;
      case Verdict::kRefused:
        traffic_.CountRefused(packet);
        break;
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
  traffic_.packets_sent += answers_.size();
  traffic_.bytes_sent += answer_memory_.size();
  answers_.clear();
  answer_memory_.clear();
}

void ServedStripe::SendResults() {
  if (results_.empty()) return;
  for (size_t rank = 0; rank < channels_.size(); ++rank) {
    if (channels_[rank] == nullptr) continue;  // It has gone.
    const std::span<const backends::Packet> results = ResultsFor(rank);
    channels_[rank]->Send(results);
    traffic_.packets_sent += results.size();
    size_t bytes = 0;
    for (const backends::Packet result : results) bytes += result.size();
    traffic_.bytes_sent += bytes;
  }
  results_.clear();
  declined_.clear();
  some_declined_ = false;
}

std::span<const backends::Packet> ServedStripe::ResultsFor(size_t rank) {
  if (!some_declined_) return results_;
  trimmed_ = results_;
  header_memory_.resize(results_.size() * protocol::kHeaderBytes);
  for (size_t i = 0; i < results_.size(); ++i) {
    if (declined_[i] == nullptr || !(*declined_[i])[rank]) continue;
    trimmed_[i] = protocol::HeaderAlone(
        results_[i], &header_memory_[i * protocol::kHeaderBytes]);
  }
  return trimmed_;
}

}  // namespace switchml::aggregator
