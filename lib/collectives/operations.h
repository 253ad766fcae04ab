// Turns a call into chunks and payloads, in the encoding that suits it.

#ifndef SWITCHML_LIB_COLLECTIVES_OPERATIONS_H_
#define SWITCHML_LIB_COLLECTIVES_OPERATIONS_H_

#include <cstdint>
#include <memory>

#include "backends/tensor.h"
#include "lib/collectives/call.h"
#include "lib/protocol/operation.h"

namespace switchml::collectives {

// What a session fixes for all its collectives.
struct Layout {
  int rank = 0;
  int ranks = 0;
  uint32_t lanes = 0;         // In a full payload.
  bool switch_lanes = false;  // As in protocol::Stripe; then lanes >= ranks.
  Encoding encoding = Encoding::kAuto;
};

// `tensor` stands for the call's buffers. A thread that runs the operation must
// hold a codec::DefaultFloatMode.
std::unique_ptr<protocol::Operation> MakeOperation(
    const Call& call, const Layout& layout,
    std::unique_ptr<backends::Tensor> tensor);

}  // namespace switchml::collectives

#endif  // SWITCHML_LIB_COLLECTIVES_OPERATIONS_H_
