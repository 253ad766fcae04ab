#include "controller/ctl/route.h"

#include <arpa/inet.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <array>
#include <cstring>
#include <vector>

#include "backends/udp/socket.h"
#include "lib/support/descriptor.h"
#include "lib/support/status.h"

namespace switchml::ctl {
namespace {

const void* HostBytes(const Address& address) {
  if (address.family() == AF_INET) {
    return &reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr;
  }
  return &reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_addr;
}

// What `ip route get` asks.
absl::StatusOr<uint32_t> DeviceIndex(const Address& peer) {
  const bool v4 = peer.family() == AF_INET;
  const size_t host_size = v4 ? sizeof(in_addr) : sizeof(in6_addr);
  struct Request {
    nlmsghdr header;
    rtmsg route;
    rtattr scope_attribute;
    uint32_t scope;  // The device of a link-local address, else zero.
    rtattr host_attribute;
    in6_addr host;
  } request = {};
  request.header.nlmsg_len = offsetof(Request, host) + host_size;
  request.header.nlmsg_type = RTM_GETROUTE;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.route.rtm_family = peer.family();
  request.route.rtm_dst_len = host_size * 8;
  request.scope_attribute = {RTA_LENGTH(sizeof(request.scope)), RTA_OIF};
  request.scope =
      v4 ? 0 : reinterpret_cast<const sockaddr_in6*>(peer.get())->sin6_scope_id;
  request.host_attribute.rta_len = RTA_LENGTH(host_size);
  request.host_attribute.rta_type = RTA_DST;
  std::memcpy(&request.host, HostBytes(peer), host_size);

  struct {
    nlmsghdr header;
    std::array<char, 4096> body;
  } reply = {};
  const Descriptor kernel(
      socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  if (!kernel.valid() ||
      send(kernel.get(), &request, request.header.nlmsg_len, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof(reply), MSG_DONTWAIT) < 0) {
    return SystemError("ask the kernel for a route");
  }
  if (reply.header.nlmsg_type == RTM_NEWROUTE) {
    int left = RTM_PAYLOAD(&reply.header);
    for (const rtattr* attribute = RTM_RTA(reply.body.data());
         RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left)) {
      if (attribute->rta_type != RTA_OIF) continue;
      return *static_cast<const uint32_t*>(RTA_DATA(attribute));
    }
  }
  return SystemError("find the device that leads to " + peer.ToString(),
                     ENETUNREACH);
}

// Room for an ethtool struct and the array that ends it, filled with zeros.
template <typename Command>
class WithTail {
 public:
  explicit WithTail(size_t tail_bytes)
      : words_((sizeof(Command) + tail_bytes) / sizeof(uint64_t) + 1) {}

  Command* get() { return reinterpret_cast<Command*>(words_.data()); }
  Command* operator->() { return get(); }

 private:
  std::vector<uint64_t> words_;
};

absl::Status Ethtool(const std::string& device, void* command) {
  const Descriptor any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request = {};
  device.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = static_cast<char*>(command);
  if (ioctl(any.get(), SIOCETHTOOL, &request) == 0) return absl::OkStatus();
  const int error = errno;
  return SystemError("read the offloads of " + device, error);
}

}  // namespace

absl::StatusOr<Route> Route::To(const Address& peer) {
  SWITCHML_ASSIGN_OR_RETURN(const Descriptor udp,
                            backends::OpenUdpSocket(peer.family(), 0));
  SWITCHML_RETURN_IF_ERROR(backends::ConnectSocket(udp, peer));
  SWITCHML_ASSIGN_OR_RETURN(const uint32_t index, DeviceIndex(peer));
  ifreq device = {};
  if (if_indextoname(index, device.ifr_name) == nullptr ||
      ioctl(udp.get(), SIOCGIFMTU, &device) != 0) {
    return SystemError("read the MTU of the route's device");
  }
  std::array<char, INET6_ADDRSTRLEN> host = {};
  inet_ntop(peer.family(), HostBytes(peer), host.data(), host.size());
  const bool ipv6 = peer.family() == AF_INET6;
  return Route{.peer = host.data(),
               .ipv6 = ipv6,
               .device = device.ifr_name,
               .device_mtu = static_cast<uint32_t>(device.ifr_mtu),
               .mtu = static_cast<uint32_t>(
                   ipv6 ? backends::GetOption(udp, IPPROTO_IPV6, IPV6_MTU)
                        : backends::GetOption(udp, IPPROTO_IP, IP_MTU))};
}

// A feature's bit differs between kernels, so only its name identifies it.
absl::StatusOr<Offloads> OffloadsOf(const std::string& device) {
  WithTail<ethtool_sset_info> set(sizeof(uint32_t));
  set->cmd = ETHTOOL_GSSET_INFO;
  set->sset_mask = 1U << ETH_SS_FEATURES;
  SWITCHML_RETURN_IF_ERROR(Ethtool(device, set.get()));
  const uint32_t count = set->data[0];

  WithTail<ethtool_gstrings> names(count * ETH_GSTRING_LEN);
  names->cmd = ETHTOOL_GSTRINGS;
  names->string_set = ETH_SS_FEATURES;
  names->len = count;
  SWITCHML_RETURN_IF_ERROR(Ethtool(device, names.get()));

  constexpr uint32_t kBlockBits = 32;
  const uint32_t blocks = (count + kBlockBits - 1) / kBlockBits;
  WithTail<ethtool_gfeatures> bits(blocks * sizeof(ethtool_get_features_block));
  bits->cmd = ETHTOOL_GFEATURES;
  bits->size = blocks;
  SWITCHML_RETURN_IF_ERROR(Ethtool(device, bits.get()));

  Offloads offloads;
  for (uint32_t i = 0; i < count; ++i) {
    const char* const name =
        reinterpret_cast<const char*>(&names->data[i * ETH_GSTRING_LEN]);
    const ethtool_get_features_block& block = bits->features[i / kBlockBits];
    const uint32_t bit = 1U << i % kBlockBits;
    offloads[{name, strnlen(name, ETH_GSTRING_LEN)}] = {
        .on = (block.active & bit) != 0,
        .changeable = (block.available & bit) != 0};
  }
  return offloads;
}

}  // namespace switchml::ctl
