#include "lib/collectives/operations.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "lib/codec/arithmetic.h"
#include "lib/codec/kernels.h"

namespace switchml::collectives {
namespace {

using backends::Range;
using backends::Tensor;
using protocol::Bytes;
using protocol::Decoded;
using protocol::kLaneBytes;
using protocol::LaneOp;
using protocol::Payload;
using protocol::Step;

// On a switch, `auto` gathers floats up to this many on all ranks together: 64
// packets, which take no longer than fixed point's extra round.
constexpr uint64_t kMaxGatheredFloats = 4096;

// Carries nothing: a barrier, or a collective of no elements.
class Meeting final : public protocol::Operation {
 public:
  uint64_t chunks() const override { return 1; }
  Payload Encode(const Step& /*step*/, uint8_t* /*lanes*/) const override {
    return {};
  }
  Decoded Decode(const Step& /*step*/, Bytes /*lanes*/) override {
    return Decoded::kChunkDone;
  }
};

// A tensor cut into chunks of equal length, but for the last.
class Chunked : public protocol::Operation {
 public:
  Chunked(std::unique_ptr<Tensor> tensor, uint64_t count, size_t chunk_elements)
      : tensor_(std::move(tensor)),
        count_(count),
        chunk_elements_(chunk_elements) {}

  uint64_t chunks() const final { return (count_ - 1) / chunk_elements_ + 1; }

 protected:
  Tensor& tensor() const { return *tensor_; }
  Range RangeOf(uint64_t chunk) const {
    const uint64_t first = chunk * chunk_elements_;
    return {first, std::min<uint64_t>(chunk_elements_, count_ - first)};
  }

 private:
  std::unique_ptr<Tensor> tensor_;
  uint64_t count_;
  size_t chunk_elements_;
};

class Int32Sum final : public Chunked {
 public:
  using Chunked::Chunked;

  Payload Encode(const Step& step, uint8_t* lanes) const override {
    const Range range = RangeOf(step.chunk);
    tensor().ReadBigEndian(range, lanes);
    return {range.count * kLaneBytes, LaneOp::kAddInt32};
  }

  Decoded Decode(const Step& step, Bytes lanes) override {
    const Range range = RangeOf(step.chunk);
    if (lanes.size() < range.count * kLaneBytes) return Decoded::kTooShort;
    tensor().WriteBigEndian(range, lanes.data());
    return Decoded::kChunkDone;
  }
};

// Sums floats in rank order. A switch cannot, so there each rank's bits travel
// in lanes of their own, with zeros in the others', and each rank adds them up.
class ExactFloats {
 public:
  explicit ExactFloats(const Layout& layout)
      : rank_(layout.rank),
        ranks_(layout.ranks),
        gathers_(layout.switch_lanes),
        step_elements_(gathers_ ? std::min<size_t>(layout.lanes / layout.ranks,
                                                   kMaxGatherElements)
                                : layout.lanes) {}

  size_t step_elements() const { return step_elements_; }

  Payload Encode(const Tensor& tensor, Range chunk, uint32_t step,
                 uint8_t* lanes) const {
    const Range range = Part(chunk, step);
    const size_t bytes = range.count * kLaneBytes;
    if (!gathers_) {
      tensor.Read(range, lanes);
      return {bytes, LaneOp::kAddFloat32};
    }
    std::memset(lanes, 0, ranks_ * bytes);
    tensor.Read(range, lanes + rank_ * bytes);
    return {ranks_ * bytes, LaneOp::kAddInt32};
  }

  Decoded Decode(Tensor& tensor, Range chunk, uint32_t step,
                 Bytes lanes) const {
    const Range range = Part(chunk, step);
    const size_t bytes = range.count * kLaneBytes;
    if (lanes.size() < (gathers_ ? ranks_ * bytes : bytes)) {
      return Decoded::kTooShort;
    }
    if (gathers_) {
      std::array<const uint8_t*, protocol::kMaxRanks> terms;
      for (size_t rank = 0; rank < ranks_; ++rank) {
        terms[rank] = &lanes[rank * bytes];
      }
      std::array<uint8_t, kMaxGatherElements * kLaneBytes> sum;
      codec::SumFloat32({terms.data(), ranks_}, range.count, sum.data());
      tensor.Write(range, sum.data());
    } else {
      tensor.Write(range, lanes.data());
    }
    return range.first + range.count < chunk.first + chunk.count
               ? Decoded::kMoreSteps
               : Decoded::kChunkDone;
  }

 private:
  static constexpr size_t kMaxGatherElements = 256;  // Summed on the stack.

  Range Part(Range chunk, uint32_t step) const {
    const size_t done = step * step_elements_;
    return {chunk.first + done, std::min(step_elements_, chunk.count - done)};
  }

  size_t rank_;
  size_t ranks_;
  bool gathers_;
  size_t step_elements_;
};

class ExactFloatSum final : public Chunked {
 public:
  ExactFloatSum(std::unique_ptr<Tensor> tensor, uint64_t count,
                ExactFloats exact)
      : Chunked(std::move(tensor), count, exact.step_elements()),
        exact_(exact) {}

  Payload Encode(const Step& step, uint8_t* lanes) const override {
    return exact_.Encode(tensor(), RangeOf(step.chunk), step.index, lanes);
  }
  Decoded Decode(const Step& step, Bytes lanes) override {
    return exact_.Decode(tensor(), RangeOf(step.chunk), step.index, lanes);
  }

 private:
  ExactFloats exact_;
};

// The agreed exponent tells every rank alike which chunks to sum exactly.
class Fixed32Sum final : public Chunked {
 public:
  Fixed32Sum(std::unique_ptr<Tensor> tensor, uint64_t count,
             const Layout& layout)
      : Chunked(std::move(tensor), count, layout.lanes),
        ranks_(layout.ranks),
        exact_(layout) {}

  bool scaled() const override { return true; }
  uint16_t Exponent(uint64_t chunk) const override {
    return tensor().MaxExponent(RangeOf(chunk));
  }

  Payload Encode(const Step& step, uint8_t* lanes) const override {
    const Range range = RangeOf(step.chunk);
    if (!codec::FitsFixed32(step.exponent)) {
      return exact_.Encode(tensor(), range, step.index, lanes);
    }
    tensor().Quantize(range, step.exponent, ranks_, lanes);
    return {range.count * kLaneBytes, LaneOp::kAddInt32};
  }

  Decoded Decode(const Step& step, Bytes lanes) override {
    const Range range = RangeOf(step.chunk);
    if (!codec::FitsFixed32(step.exponent)) {
      return exact_.Decode(tensor(), range, step.index, lanes);
    }
    if (lanes.size() < range.count * kLaneBytes) return Decoded::kTooShort;
    tensor().Dequantize(range, step.exponent, ranks_, lanes.data());
    return Decoded::kChunkDone;
  }

 private:
  int ranks_;
  ExactFloats exact_;
};

bool UsesFixed32(const Call& call, const Layout& layout) {
  if (layout.encoding != Encoding::kAuto) {
    return layout.encoding == Encoding::kFixed32;
  }
  return layout.switch_lanes && layout.ranks > 1 &&
         call.count * layout.ranks > kMaxGatheredFloats;
}

}  // namespace

std::unique_ptr<protocol::Operation> MakeOperation(
    const Call& call, const Layout& layout, std::unique_ptr<Tensor> tensor) {
  if (call.count == 0) return std::make_unique<Meeting>();
  if (call.dtype == DType::kInt32) {
    return std::make_unique<Int32Sum>(std::move(tensor), call.count,
                                      layout.lanes);
  }
  if (UsesFixed32(call, layout)) {
    return std::make_unique<Fixed32Sum>(std::move(tensor), call.count, layout);
  }
  return std::make_unique<ExactFloatSum>(std::move(tensor), call.count,
                                         ExactFloats(layout));
}

}  // namespace switchml::collectives
