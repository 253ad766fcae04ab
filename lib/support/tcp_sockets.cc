#include "lib/support/tcp_sockets.h"

#include <netinet/tcp.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <string>

#include "absl/strings/numbers.h"

namespace switchml {
namespace {

bool IsTcpTo(const std::string& peer, int fd) {
  int protocol = 0;
  socklen_t protocol_size = sizeof(protocol);
  sockaddr_in6 name = {};
  socklen_t name_size = sizeof(name);
  auto* const address = reinterpret_cast<sockaddr*>(&name);
  return getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &protocol_size) ==
             0 &&
         protocol == IPPROTO_TCP && getpeername(fd, address, &name_size) == 0 &&
         Address(address).ToString() == peer;
}

}  // namespace

bool TcpSocket::IsOpen() const {
  struct stat file = {};
  return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) &&
         file.st_ino == inode;
}

std::vector<TcpSocket> SocketsConnectedTo(const Address& peer) {
  const std::string wanted = peer.ToString();
  std::vector<TcpSocket> sockets;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    int fd = -1;
    struct stat file = {};
    // By its path, since the descriptor may be another thread's to close.
    if (!absl::SimpleAtoi(entry->path().filename().string(), &fd) ||
        stat(entry->path().c_str(), &file) != 0 || !S_ISSOCK(file.st_mode)) {
      continue;
    }
    const TcpSocket socket = {fd, file.st_ino};
    // The last test catches a number that another thread has just reused.
    if (IsTcpTo(wanted, fd) && socket.IsOpen()) sockets.push_back(socket);
  }
  return sockets;
}

void KeepAlive(int socket, std::chrono::nanoseconds limit) {
  constexpr int kPauseSeconds = 3;
  const auto set = [socket](int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_KEEPIDLE, kPauseSeconds);
  set(IPPROTO_TCP, TCP_KEEPINTVL, kPauseSeconds);
  // This takes the place of a count of probes.
  set(IPPROTO_TCP, TCP_USER_TIMEOUT,
      static_cast<int>(
          std::min<int64_t>(limit / std::chrono::milliseconds(1), INT_MAX)));
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

}  // namespace switchml
