#include "backends/host/host_tensor.h"

#include <cstring>

#include "lib/codec/kernels.h"

namespace switchml::backends {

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
