// Accepts the controller's TCP connections. gRPC's own listener stops for good
// the first time that descriptors run out.

#ifndef SWITCHML_CONTROLLER_DOORWAY_H_
#define SWITCHML_CONTROLLER_DOORWAY_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "lib/support/address.h"
#include "lib/support/descriptor.h"
#include "lib/support/log.h"
#include "lib/support/waker.h"

namespace switchml::controller {

// Used by one thread.
class Doorway {
 public:
  // Takes over a connection that never blocks.
  using Handler = std::function<void(int listener, int connection)>;

  // A wildcard address of either family takes peers of both.
  static absl::StatusOr<std::unique_ptr<Doorway>> Listen(const Address& local);

  Doorway(Descriptor socket, Waker stop);
  ~Doorway();

  uint16_t port() const { return Address::OfSocket(socket_.get()).port(); }

  // Calls `handler` on a thread of its own, until it is destroyed.
  absl::Status Start(Handler handler, Log log);

 private:
  void Run(const Handler& handler, const Log& log) const;

  Descriptor socket_;
  Waker stop_;
  std::thread thread_;
};

}  // namespace switchml::controller

#endif  // SWITCHML_CONTROLLER_DOORWAY_H_
