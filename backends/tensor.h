// A collective's buffers, wherever they lie, as a source and sink of payloads.

#ifndef SWITCHML_BACKENDS_TENSOR_H_
#define SWITCHML_BACKENDS_TENSOR_H_

#include <cstddef>
#include <cstdint>

namespace switchml::backends {

// Some 32-bit elements of a tensor.
struct Range {
  uint64_t first = 0;
  size_t count = 0;
};

// Reads the input and writes the output, which may be the same memory. `lanes`
// is always host memory. Threads may call it at once for different ranges.
class Tensor {
 public:
  virtual ~Tensor() = default;

  virtual void Read(Range range, uint8_t* lanes) const = 0;
  virtual void Write(Range range, const uint8_t* lanes) = 0;

  virtual void ReadBigEndian(Range range, uint8_t* lanes) const = 0;
  virtual void WriteBigEndian(Range range, const uint8_t* lanes) = 0;

  // The fixed32 encoding, as lib/codec defines it.
  virtual uint16_t MaxExponent(Range range) const = 0;
  virtual void Quantize(Range range, uint16_t exponent, int ranks,
                        uint8_t* lanes) const = 0;
  virtual void Dequantize(Range range, uint16_t exponent, int ranks,
                          const uint8_t* lanes) = 0;
};

}  // namespace switchml::backends

#endif  // SWITCHML_BACKENDS_TENSOR_H_
