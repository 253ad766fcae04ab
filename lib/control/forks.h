// Keeps a forked child from harming its parent's sessions, and from hanging.

#ifndef SWITCHML_LIB_CONTROL_FORKS_H_
#define SWITCHML_LIB_CONTROL_FORKS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "lib/support/tcp_sockets.h"

namespace switchml::control {

// Held for as long as its owner uses gRPC.
class GrpcUse {
 public:
  // Fails in a child that was forked while gRPC ran, since that child has
  // gRPC's locks and descriptors but not its threads.
  static absl::StatusOr<std::unique_ptr<GrpcUse>> Begin();
  ~GrpcUse();

 private:
  GrpcUse() = default;
};

// A child that kept this connection would hide its parent's death. Returns
// false if the socket was known already.
bool CloseInChildren(const TcpSocket& socket);

}  // namespace switchml::control

#endif  // SWITCHML_LIB_CONTROL_FORKS_H_
