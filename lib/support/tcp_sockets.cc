#include "lib/support/tcp_sockets.h"

#include <netinet/tcp.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <functional>
#include <optional>

#include "absl/strings/numbers.h"

namespace switchml {
namespace {

int GetOption(int fd, int name) {
  int value = 0;
  socklen_t size = sizeof(value);
  return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 ? value : 0;
}

std::optional<Address> NameOf(int fd, int (*get)(int, sockaddr*, socklen_t*)) {
  sockaddr_in6 name = {};
  socklen_t size = sizeof(name);
  if (get(fd, reinterpret_cast<sockaddr*>(&name), &size) != 0) return {};
  return Address(reinterpret_cast<sockaddr*>(&name));
}

std::vector<TcpSocket> SocketsWhere(const std::function<bool(int fd)>& wanted) {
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
    if (GetOption(fd, SO_PROTOCOL) == IPPROTO_TCP && wanted(fd) &&
        socket.IsOpen()) {
      sockets.push_back(socket);
    }
  }
  return sockets;
}

}  // namespace

bool TcpSocket::IsOpen() const {
  struct stat file = {};
  return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) &&
         file.st_ino == inode;
}

std::vector<TcpSocket> SocketsConnectedTo(const Address& peer) {
  return SocketsWhere([wanted = peer.ToString()](int fd) {
    const std::optional<Address> name = NameOf(fd, getpeername);
    return name && name->ToString() == wanted;
  });
}

std::vector<TcpSocket> SocketsListeningOn(uint16_t port) {
  return SocketsWhere([port](int fd) {
    const std::optional<Address> name = NameOf(fd, getsockname);
    return name && name->port() == port && GetOption(fd, SO_ACCEPTCONN) != 0;
  });
}

void KeepAlive(const TcpSocket& socket, std::chrono::nanoseconds limit) {
  constexpr int kPauseSeconds = 3;
  const auto set = [&socket](int level, int name, int value) {
    setsockopt(socket.fd, level, name, &value, sizeof(value));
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
