#include "backends/factory.h"

#include "absl/strings/str_cat.h"
#include "backends/host/host_tensor.h"
#include "backends/udp/udp_transport.h"
#include "lib/codec/elements.h"
#include "lib/support/text.h"

namespace switchml::backends {

absl::StatusOr<std::unique_ptr<Transport>> MakeTransport(
    const std::string& name, const Log& log) {
  if (name == "udp") return UdpTransport::Create(log);
  const std::string given =
      absl::StrCat("SWITCHML_TRANSPORT is ", Quoted(name));
  if (name == "rdma" || name == "ofi") {
    return absl::UnimplementedError(
        given + ", which this version does not have; use udp");
  }
  return absl::InvalidArgumentError(given + "; use udp");
}

std::unique_ptr<Tensor> MakeTensor(const void* in, void* out, DType dtype) {
  return std::make_unique<HostTensor>(in, out, codec::BytesOf(dtype));
}

}  // namespace switchml::backends
