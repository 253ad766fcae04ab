// One session, from its first rank's join until its last rank has gone.

#ifndef SWITCHML_CONTROLLER_SESSION_H_
#define SWITCHML_CONTROLLER_SESSION_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "controller/planner.h"
#include "lib/support/log.h"
#include "proto/controller.pb.h"

namespace switchml::controller {

// Sends to one rank, until that rank departs.
using Outbox = std::function<void(const v1::ControllerMessage&)>;

// Used by one thread at a time. The planner outlives it.
//
// A session ends once. A rank that has finished a collective proves that every
// rank's part of it was summed, so the first departure settles for everyone
// which collectives can still finish.
class Session {
 public:
  // Takes its name, world size and encoding from `first`.
  Session(const v1::Join& first, Planner& planner, Log log);

  // The last rank to join starts the session.
  absl::Status Join(const v1::Join& join, Outbox outbox);
  void OnMismatch(int rank, const v1::Mismatch& mismatch);
  void OnStall(int rank, const v1::Stall& stall);
  // `leave` is null if the rank went without a word.
  void Depart(int rank, const v1::Leave* leave);

  const std::string& name() const { return name_; }
  bool forming() const { return forming_; }
  bool empty() const { return present_ == 0; }

 private:
  struct Member {
    v1::Join join;
    Outbox outbox;     // Empty while the rank is absent.
    std::string call;  // What it called when the ranks disagreed.
  };

  absl::Status Check(const v1::Join& join) const;
  void Start();
  void EndInMismatch();
  void End(const absl::Status& status, std::optional<uint64_t> sequence);
  void Broadcast(const v1::ControllerMessage& message) const;

  std::string Title() const;
  std::string Describe(int rank) const;

  std::string name_;
  std::string encoding_;
  Planner& planner_;
  Log log_;

  std::vector<Member> members_;  // By rank.
  size_t present_ = 0;
  bool forming_ = true;
  bool warned_ = false;
  bool ended_ = false;
  v1::Plan plan_;

  size_t mismatch_reports_ = 0;
  uint64_t mismatch_sequence_ = 0;
};

}  // namespace switchml::controller

#endif  // SWITCHML_CONTROLLER_SESSION_H_
