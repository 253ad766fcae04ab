// Probes: packets that the data plane echoes, to prove a path.

#ifndef SWITCHML_LIB_PROTOCOL_PROBE_H_
#define SWITCHML_LIB_PROTOCOL_PROBE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "lib/protocol/stripe.h"
#include "lib/protocol/wire.h"

namespace switchml::protocol {

// `payload_bytes` is zero or the stripe's.
inline std::vector<uint8_t> MakeProbe(const Stripe& stripe, int rank,
                                      uint32_t payload_bytes) {
  std::vector<uint8_t> packet(kHeaderBytes + payload_bytes);
  WriteHeader({.flags = kProbe,
               .rank = static_cast<uint8_t>(rank),
               .stripe = stripe.id,
               .slot = static_cast<uint16_t>(stripe.first_slot),
               .key = stripe.key,
               .payload_bytes = static_cast<uint16_t>(payload_bytes)},
              packet.data());
  return packet;
}

inline bool IsProbeEcho(const Stripe& stripe, Bytes packet) {
  const std::optional<Header> header = ReadHeader(packet);
  return header && stripe.Owns(*header) && header->flags == (kReply | kProbe);
}

}  // namespace switchml::protocol

#endif  // SWITCHML_LIB_PROTOCOL_PROBE_H_
