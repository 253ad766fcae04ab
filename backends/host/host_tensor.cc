#include "backends/host/host_tensor.h"

#include <cstring>

#include "lib/codec/kernels.h"

namespace switchml::backends {
namespace {

// A packet's worth is too short a run for the processor's own prefetcher, which
// also stops at each page. This saves 10 to 20% of a rank's CPU time.
template <bool kForWriting>
void PrefetchBeyond(const uint8_t* start, size_t bytes) {
  constexpr size_t kLineBytes = 64;
  constexpr size_t kDistanceBytes = 4096;
  // An integer, since the address may lie past the buffer, which is harmless.
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(start) + kDistanceBytes;
  for (size_t offset = 0; offset < bytes; offset += kLineBytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<void*>(ahead + offset), kForWriting);
  }
}

}  // namespace

const uint8_t* HostTensor::In(Range range) const {
  const uint8_t* const start = in_ + range.first * kElementBytes;
  PrefetchBeyond<false>(start, range.count * kElementBytes);
  return start;
}

uint8_t* HostTensor::Out(Range range) const {
  uint8_t* const start = out_ + range.first * kElementBytes;
  PrefetchBeyond<true>(start, range.count * kElementBytes);
  return start;
}

void HostTensor::Read(Range range, uint8_t* lanes) const {
  std::memcpy(lanes, In(range), range.count * kElementBytes);
}

void HostTensor::Write(Range range, const uint8_t* lanes) {
  std::memcpy(Out(range), lanes, range.count * kElementBytes);
}

void HostTensor::ReadBigEndian(Range range, uint8_t* lanes) const {
  codec::SwapBytes32(In(range), range.count, lanes);
}

void HostTensor::WriteBigEndian(Range range, const uint8_t* lanes) {
  codec::SwapBytes32(lanes, range.count, Out(range));
}

uint16_t HostTensor::MaxExponent(Range range) const {
  return codec::MaxExponent(In(range), range.count);
}

void HostTensor::Quantize(Range range, uint16_t exponent, int ranks,
                          uint8_t* lanes) const {
  codec::Quantize(In(range), range.count, exponent, ranks, lanes);
}

void HostTensor::Dequantize(Range range, uint16_t exponent, int ranks,
                            const uint8_t* lanes) {
  codec::Dequantize(lanes, range.count, exponent, ranks, Out(range));
}

}  // namespace switchml::backends
