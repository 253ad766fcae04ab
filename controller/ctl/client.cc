#include "controller/ctl/client.h"

#include "lib/control/dial.h"
#include "lib/support/status.h"
#include "proto/controller.grpc.pb.h"

namespace switchml::ctl {

absl::StatusOr<v1::ControllerStatus> Client::GetStatus() {
  absl::StatusOr<v1::ControllerStatus> status =
      channel_ ? Ask(channel_) : TryEachAddress();
  if (!absl::IsUnavailable(status.status())) return status;
  return absl::UnavailableError(absl::StrCat(
      "cannot reach ", endpoint_.Title(), " (", status.status().message(),
      "); check that switchml-controller is running there, or name another "
      "with --controller or SWITCHML_CONTROLLER"));
}

absl::StatusOr<v1::ControllerStatus> Client::Ask(
    const std::shared_ptr<grpc::Channel>& channel) const {
  grpc::ClientContext context;
  control::AddToken(endpoint_, context);
  context.set_deadline(std::chrono::system_clock::now() + kPatience);
  v1::ControllerStatus status;
  const grpc::Status outcome =
      v1::Controller::Stub(channel).GetStatus(&context, {}, &status);
  if (outcome.ok()) return status;
  if (outcome.error_code() == grpc::DEADLINE_EXCEEDED) {
    return absl::UnavailableError(
        absl::StrCat("no answer within ", kPatience.count(),
                     " s, so it is stopped or behind a firewall"));
  }
  return control::Explain(endpoint_, outcome);
}

absl::StatusOr<v1::ControllerStatus> Client::TryEachAddress() {
  SWITCHML_ASSIGN_OR_RETURN(const auto addresses,
                            Address::Resolve(endpoint_.name));
  address_ = addresses.front();
  absl::Status first;
  for (const Address& address : addresses) {
    std::shared_ptr<grpc::Channel> channel = control::Dial(endpoint_, address);
    absl::StatusOr<v1::ControllerStatus> status = Ask(channel);
    if (!absl::IsUnavailable(status.status())) {
      address_ = address;
      channel_ = std::move(channel);
      return status;
    }
    first.Update(status.status());
  }
  return first;
}

}  // namespace switchml::ctl
