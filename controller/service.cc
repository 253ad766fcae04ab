#include "controller/service.h"

#include <utility>

#include "lib/protocol/terms.h"
#include "lib/support/status.h"

namespace switchml::controller {
namespace {

// Takes as long wherever the two differ.
bool SameSecret(const grpc::string_ref& given, const std::string& secret) {
  if (given.size() != secret.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < secret.size(); ++i) {
    difference |= given.data()[i] ^ secret[i];
  }
  return difference == 0;
}

}  // namespace

Service::Service(std::string token, Sessions& sessions)
    : token_(std::move(token)), sessions_(sessions) {}

absl::Status Service::Authenticate(const grpc::ServerContext& context) const {
  const auto& metadata = context.client_metadata();
  const auto given = metadata.find(protocol::kTokenKey);
  if (token_.empty() ||
      (given != metadata.end() && SameSecret(given->second, token_))) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      "the token is missing or wrong; set SWITCHML_TOKEN to the controller's");
}

grpc::Status Service::GetStatus(grpc::ServerContext* context,
                                const v1::StatusRequest* /*request*/,
                                v1::ControllerStatus* status) {
  const absl::Status admitted = Authenticate(*context);
  if (admitted.ok()) *status = sessions_.Describe();
  return ToGrpc(admitted);
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), MessageOf(status)};
}

}  // namespace switchml::controller
