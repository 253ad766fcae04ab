// An operator's connection to a controller.

#ifndef SWITCHML_CONTROLLER_CTL_CLIENT_H_
#define SWITCHML_CONTROLLER_CTL_CLIENT_H_

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "lib/control/endpoint.h"
#include "proto/controller.pb.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace switchml::ctl {

// Ten times what a controller waits for its ranks' reports.
inline constexpr std::chrono::seconds kPatience(5);

// Used by one thread at a time.
class Client {
 public:
  explicit Client(control::Endpoint endpoint)
      : endpoint_(std::move(endpoint)) {}

  // The first call tries each of the controller's addresses, for kPatience.
  absl::StatusOr<v1::ControllerStatus> GetStatus();

  const control::Endpoint& endpoint() const { return endpoint_; }

  // The address that answered, else the first, if the name has any.
  const std::optional<Address>& address() const { return address_; }

 private:
  absl::StatusOr<v1::ControllerStatus> Ask(
      const std::shared_ptr<grpc::Channel>& channel) const;
  absl::StatusOr<v1::ControllerStatus> TryEachAddress();

  control::Endpoint endpoint_;
  std::optional<Address> address_;
  std::shared_ptr<grpc::Channel> channel_;  // Once an address has answered.
};

}  // namespace switchml::ctl

#endif  // SWITCHML_CONTROLLER_CTL_CLIENT_H_
