// One call of a collective: what was asked, and whether that makes sense.

#ifndef SWITCHML_LIB_COLLECTIVES_CALL_H_
#define SWITCHML_LIB_COLLECTIVES_CALL_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "switchml/collectives.h"

namespace switchml::collectives {

// The values of these two are hashed into tags, and so are fixed for good.
enum class Kind { kBarrier = 0, kAllReduce = 1 };
enum class Encoding { kAuto = 0, kExact = 1, kFixed32 = 2 };

struct Call {
  // The other methods need a call that has passed this.
  absl::Status Check() const;

  // Whether this call must wait for `earlier`: they share memory that one of
  // them writes.
  bool DependsOn(const Call& earlier) const;

  // Equal on ranks that agree, where `sequence` calls came before this one.
  uint32_t Tag(uint64_t sequence, Encoding encoding) const;

  const char* name() const;
  // Such as "AllReduce(1000 float32, sum)".
  std::string ToString() const;

  Kind kind = Kind::kBarrier;
  const void* in = nullptr;
  void* out = nullptr;
  size_t count = 0;
  DType dtype = DType::kInt32;
  ReduceOp op = ReduceOp::kSum;
};

}  // namespace switchml::collectives

#endif  // SWITCHML_LIB_COLLECTIVES_CALL_H_
