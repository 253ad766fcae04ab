#include "lib/engine/probe.h"

#include <algorithm>
#include <vector>

#include "lib/support/clock.h"

namespace switchml::engine {

bool Probe(const Route& route, Time limit) {
  constexpr Time kFirstPause = std::chrono::milliseconds(10);
  constexpr Time kLongestPause = std::chrono::milliseconds(200);

  std::vector<uint8_t> bytes(route.stripe.packet_bytes());
  const backends::Packet probe(
      bytes.data(),
      protocol::WriteProbe(route.stripe, route.rank, bytes.data()));
  backends::Inbox inbox;
  pollfd watched = {route.channel->fd(), POLLIN, 0};

  const Time deadline = Now() + limit;
  Time pause = kFirstPause;
  for (Time now = Now(), next = now; now < deadline; now = Now()) {
    if (now >= next) {
      route.channel->Send({&probe, 1});
      next = now + pause;
      pause = std::min(2 * pause, kLongestPause);
    }
    Poll({&watched, 1}, std::min(next, deadline) - now);
    route.channel->Receive(inbox);
    for (const backends::Packet packet : inbox.packets) {
      if (protocol::IsProbeEcho(route.stripe, packet)) return true;
    }
  }
  return false;
}

}  // namespace switchml::engine
