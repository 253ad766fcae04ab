#include "controller/sessions.h"

#include <algorithm>
#include <utility>

#include "lib/protocol/terms.h"
#include "lib/support/status.h"

namespace switchml::controller {

Sessions::Sessions(Dataplane& dataplane, Log log)
    : dataplane_(dataplane), log_(std::move(log)), planner_(dataplane) {}

absl::Status Sessions::Check(const v1::Join& join) const {
  const Abilities& abilities = dataplane_.abilities();
  if (join.wire_version() != protocol::kVersion) {
    return absl::PermissionDeniedError(
        absl::StrCat("this rank speaks protocol version ", join.wire_version(),
                     " and the controller version ", protocol::kVersion,
                     "; use the same release of SwitchML for both"));
  }
  if (join.rank() >= join.world_size() || join.threads() < 1 ||
      join.threads() > protocol::kMaxThreads ||
      join.session().size() > protocol::kMaxSessionBytes) {
    return absl::InvalidArgumentError(
        "the rank, thread count or session name is out of range; join through "
        "libswitchml, which explains the limits");
  }
  if (join.world_size() > static_cast<uint32_t>(abilities.max_ranks)) {
    return absl::PermissionDeniedError(absl::StrCat(
        "the world size is ", join.world_size(), ", but ", abilities.name,
        " sums at most ", abilities.max_ranks, " ranks; use fewer"));
  }
  const size_t needed = protocol::kHeaderBytes + abilities.min_payload_bytes;
  if (join.max_packet_bytes() < needed) {
    return absl::PermissionDeniedError(
        absl::StrCat("the path to rank ", join.rank(), " carries packets of ",
                     join.max_packet_bytes(), " bytes, but ", abilities.name,
                     " needs ", needed, "; raise the MTU"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Seat> Sessions::Join(v1::Join join, const Address& from,
                                    Outbox outbox) {
  const std::lock_guard lock(mutex_);
  SWITCHML_ASSIGN_OR_RETURN(const size_t way_back,
                            dataplane_.MaxPacketBytes(from));
  join.set_max_packet_bytes(
      std::min<size_t>(join.max_packet_bytes(), way_back));
  SWITCHML_RETURN_IF_ERROR(Check(join));

  std::shared_ptr<Session>& entry = forming_[join.session()];
  if (!entry) entry = std::make_shared<Session>(join, planner_, log_);
  const Seat seat = {entry, static_cast<int>(join.rank())};
  SWITCHML_RETURN_IF_ERROR(seat.session->Join(join, std::move(outbox)));
  if (!seat.session->forming()) forming_.erase(join.session());
  return seat;
}

void Sessions::Report(const Seat& seat, const v1::RankMessage& message) {
  const std::lock_guard lock(mutex_);
  if (message.has_mismatch()) {
    seat.session->OnMismatch(seat.rank, message.mismatch());
  } else if (message.has_stall()) {
    seat.session->OnStall(seat.rank, message.stall());
  }
}

void Sessions::Depart(const Seat& seat, const v1::Leave* leave) {
  const std::lock_guard lock(mutex_);
  Session& session = *seat.session;
  session.Depart(seat.rank, leave);
  if (session.forming() && session.empty()) forming_.erase(session.name());
}

}  // namespace switchml::controller
