// All of a controller's sessions: checks each rank, and finds it its session.

#ifndef SWITCHML_CONTROLLER_SESSIONS_H_
#define SWITCHML_CONTROLLER_SESSIONS_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "controller/dataplane.h"
#include "controller/planner.h"
#include "controller/session.h"
#include "lib/support/address.h"
#include "lib/support/log.h"

namespace switchml::controller {

// One rank's place in a session.
struct Seat {
  std::shared_ptr<Session> session;
  int rank = 0;
};

// Any thread may call it. The data plane outlives it.
class Sessions {
 public:
  Sessions(Dataplane& dataplane, Log log);

  // Each seat must be given back with Depart, and `outbox` must work till then.
  absl::StatusOr<Seat> Join(v1::Join join, const Address& from, Outbox outbox);
  void Report(const Seat& seat, const v1::RankMessage& message);
  void Depart(const Seat& seat, const v1::Leave* leave);

 private:
  absl::Status Check(const v1::Join& join) const;

  Dataplane& dataplane_;
  Log log_;

  std::mutex mutex_;
  Planner planner_;
  // A name is free again once its session has started.
  std::map<std::string, std::shared_ptr<Session>> forming_;
};

}  // namespace switchml::controller

#endif  // SWITCHML_CONTROLLER_SESSIONS_H_
