// Turns a call into chunks and payloads, in the encoding that suits it.

#ifndef SWITCHML_LIB_COLLECTIVES_OPERATIONS_H_
#define SWITCHML_LIB_COLLECTIVES_OPERATIONS_H_

#include <memory>

#include "backends/tensor.h"
#include "lib/collectives/call.h"
#include "lib/protocol/operation.h"

namespace switchml::collectives {

// `tensor` stands for the call's buffers. A thread that runs the operation must
// hold a codec::DefaultFloatMode.
std::unique_ptr<protocol::Operation> MakeOperation(
    const Call& call, const Layout& layout,
    std::unique_ptr<backends::Tensor> tensor);

}  // namespace switchml::collectives

#endif  // SWITCHML_LIB_COLLECTIVES_OPERATIONS_H_
