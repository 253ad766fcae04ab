// A tensor in ordinary memory.

#ifndef SWITCHML_BACKENDS_HOST_HOST_TENSOR_H_
#define SWITCHML_BACKENDS_HOST_HOST_TENSOR_H_

#include <cstdint>

#include "backends/tensor.h"

namespace switchml::backends {

class HostTensor final : public Tensor {
 public:
  HostTensor(const void* in, void* out)
      : in_(static_cast<const uint8_t*>(in)),
        out_(static_cast<uint8_t*>(out)) {}

  void Read(Range range, uint8_t* lanes) const override;
  void Write(Range range, const uint8_t* lanes) override;
  void ReadBigEndian(Range range, uint8_t* lanes) const override;
  void WriteBigEndian(Range range, const uint8_t* lanes) override;
  uint16_t MaxExponent(Range range) const override;
  void Quantize(Range range, uint16_t exponent, int ranks,
                uint8_t* lanes) const override;
  void Dequantize(Range range, uint16_t exponent, int ranks,
                  const uint8_t* lanes) override;

 private:
  static constexpr size_t kElementBytes = 4;

  // Both also start to fetch the memory that later ranges will need.
  const uint8_t* In(Range range) const;
  uint8_t* Out(Range range) const;

  const uint8_t* in_;
  uint8_t* out_;
};

}  // namespace switchml::backends

#endif  // SWITCHML_BACKENDS_HOST_HOST_TENSOR_H_
