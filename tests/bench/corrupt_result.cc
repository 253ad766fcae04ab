// Preloaded into a program, this stands in for a library with a bug: on rank 1,
// a blocking float all-reduce gets the sign of its last element wrong.

#include "switchml/collectives.h"

namespace switchml {

void AllReduce(Communicator& comm, const void* in, void* out, std::size_t count,
               DType dtype, ReduceOp op, Stream stream) {
  AllReduceAsync(comm, in, out, count, dtype, op, stream).Wait();
  if (comm.rank() == 1 && dtype == DType::kFloat32 && count > 0) {
    static_cast<float*>(out)[count - 1] *= -1;
  }
}

}  // namespace switchml
