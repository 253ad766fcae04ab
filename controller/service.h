// The controller's gRPC service, and the token that guards it.

#ifndef SWITCHML_CONTROLLER_SERVICE_H_
#define SWITCHML_CONTROLLER_SERVICE_H_

#include <string>

#include "absl/status/status.h"
#include "controller/sessions.h"
#include "proto/controller.grpc.pb.h"

namespace switchml::controller {

// GetStatus runs on gRPC's threads. Calls of Attend go to an Attendance each.
class Service final
    : public v1::Controller::WithAsyncMethod_Attend<v1::Controller::Service> {
 public:
  // An empty `token` admits anyone.
  Service(std::string token, Sessions& sessions);

  absl::Status Authenticate(const grpc::ServerContext& context) const;
  Sessions& sessions() const { return sessions_; }

  grpc::Status GetStatus(grpc::ServerContext* context,
                         const v1::StatusRequest* request,
                         v1::ControllerStatus* status) override;

 private:
  std::string token_;
  Sessions& sessions_;
};

grpc::Status ToGrpc(const absl::Status& status);

}  // namespace switchml::controller

#endif  // SWITCHML_CONTROLLER_SERVICE_H_
