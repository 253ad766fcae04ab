#include "switchml/collectives.h"

#include "lib/api/access.h"
#include "lib/api/member.h"

namespace switchml {
namespace {

using collectives::Call;
using collectives::Kind;
using internal::Access;

Request Submit(Communicator& comm, const Call& call, bool will_wait) {
  return Access::RequestOf(
      internal::ValueOrThrow(Access::MemberOf(comm).Submit(call, will_wait)));
}

Request Start(Communicator& comm, const Call& call) {
  return Submit(comm, call, /*will_wait=*/false);
}

void Run(Communicator& comm, const Call& call) {
  Submit(comm, call, /*will_wait=*/true).Wait();
}

}  // namespace

void AllReduce(Communicator& comm, const void* in, void* out, std::size_t count,
               DType dtype, ReduceOp op, Stream /*stream*/) {
  Run(comm, {Kind::kAllReduce, in, out, count, dtype, op});
}

Request AllReduceAsync(Communicator& comm, const void* in, void* out,
                       std::size_t count, DType dtype, ReduceOp op,
                       Stream /*stream*/) {
  return Start(comm, {Kind::kAllReduce, in, out, count, dtype, op});
}

void Broadcast(Communicator& comm, void* data, std::size_t count, DType dtype,
               int root, Stream /*stream*/) {
  Run(comm, {Kind::kBroadcast, data, data, count, dtype, {}, root});
}

Request BroadcastAsync(Communicator& comm, void* data, std::size_t count,
                       DType dtype, int root, Stream /*stream*/) {
  return Start(comm, {Kind::kBroadcast, data, data, count, dtype, {}, root});
}

void AllGather(Communicator& comm, const void* in, void* out,
               std::size_t count_per_rank, DType dtype, Stream /*stream*/) {
  Run(comm, {Kind::kAllGather, in, out, count_per_rank, dtype});
}

Request AllGatherAsync(Communicator& comm, const void* in, void* out,
                       std::size_t count_per_rank, DType dtype,
                       Stream /*stream*/) {
  return Start(comm, {Kind::kAllGather, in, out, count_per_rank, dtype});
}

void ReduceScatter(Communicator& comm, const void* in, void* out,
                   std::size_t count_per_rank, DType dtype, ReduceOp op,
                   Stream /*stream*/) {
  Run(comm, {Kind::kReduceScatter, in, out, count_per_rank, dtype, op});
}

Request ReduceScatterAsync(Communicator& comm, const void* in, void* out,
                           std::size_t count_per_rank, DType dtype, ReduceOp op,
                           Stream /*stream*/) {
  return Start(comm,
               {Kind::kReduceScatter, in, out, count_per_rank, dtype, op});
}

void Barrier(Communicator& comm, Stream /*stream*/) {
  Run(comm, {Kind::kBarrier});
}

Request BarrierAsync(Communicator& comm, Stream /*stream*/) {
  return Start(comm, {Kind::kBarrier});
}

}  // namespace switchml
