#include "lib/collectives/call.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "lib/protocol/tag.h"

namespace switchml::collectives {
namespace {

constexpr size_t kElementBytes = 4;  // Of both types that Check() admits.
// A process has 2^47 bytes of addresses, so more is a negative number in
// disguise.
constexpr uint64_t kMaxCount = uint64_t{1} << 45;

constexpr std::array kTypeNames = {"float32", "float64", "float16", "bfloat16",
                                   "int8",    "uint8",   "int32",   "int64"};
constexpr std::array kOpNames = {"sum", "avg", "min", "max", "prod"};

bool Overlap(const void* a, size_t a_count, const void* b, size_t b_count) {
  const auto a_begin = reinterpret_cast<uintptr_t>(a);
  const auto b_begin = reinterpret_cast<uintptr_t>(b);
  return std::max(a_begin, b_begin) <
         std::min(a_begin + a_count * kElementBytes,
                  b_begin + b_count * kElementBytes);
}

}  // namespace

absl::Status Call::Check() const {
  const auto invalid = [this](const auto&... text) {
    return absl::InvalidArgumentError(absl::StrCat(name(), ": ", text...));
  };
  if (static_cast<size_t>(dtype) >= kTypeNames.size()) {
    return invalid("unknown type ", static_cast<int>(dtype),
                   "; pass a switchml::DType");
  }
  if (static_cast<size_t>(op) >= kOpNames.size()) {
    return invalid("unknown reduction ", static_cast<int>(op),
                   "; pass a switchml::ReduceOp");
  }
  if ((dtype != DType::kFloat32 && dtype != DType::kInt32) ||
      op != ReduceOp::kSum) {
    return absl::UnimplementedError(
        ToString() + " is not supported; this version sums float32 and int32");
  }
  if (count > kMaxCount) {
    return invalid("a count of ", count,
                   " is more than memory can hold; was it negative?");
  }
  if (count > 0 && (in == nullptr || out == nullptr)) {
    return invalid("the ", in == nullptr ? "input" : "output",
                   " buffer is null, but the count is ", count,
                   "; pass a buffer of that many elements");
  }
  if (in != out && Overlap(in, count, out, count)) {
    return invalid(
        "the input and output buffers overlap; pass the same pointer for both, "
        "or separate buffers");
  }
  return absl::OkStatus();
}

bool Call::DependsOn(const Call& earlier) const {
  return Overlap(out, count, earlier.out, earlier.count) ||
         Overlap(out, count, earlier.in, earlier.count) ||
         Overlap(in, count, earlier.out, earlier.count);
}

uint32_t Call::Tag(uint64_t sequence, Encoding encoding) const {
  constexpr uint64_t kNoRoot = 0;
  return protocol::OperationTag({sequence, static_cast<uint64_t>(kind),
                                 static_cast<uint64_t>(dtype),
                                 static_cast<uint64_t>(op), count, kNoRoot,
                                 static_cast<uint64_t>(encoding)});
}

const char* Call::name() const {
  return kind == Kind::kBarrier ? "Barrier" : "AllReduce";
}

std::string Call::ToString() const {
  if (kind == Kind::kBarrier) return name();
  return absl::StrCat(name(), "(", count, " ",
                      kTypeNames[static_cast<size_t>(dtype)], ", ",
                      kOpNames[static_cast<size_t>(op)], ")");
}

}  // namespace switchml::collectives
