#include "controller/server.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>

#include <chrono>
#include <climits>
#include <thread>

#include "controller/attendance.h"
#include "controller/service.h"
#include "lib/protocol/terms.h"
#include "lib/support/descriptor.h"
#include "lib/support/status.h"
#include "lib/support/tcp_sockets.h"
#include "lib/support/thread.h"

namespace switchml::controller {
namespace {

// A rank whose host is silent for this long is gone, even if nobody waits for
// it. It is longer than the default SWITCHML_TIMEOUT, whose error says more.
constexpr std::chrono::minutes kSilentHostLimit(15);

// Each call of GetStatus holds one, and gRPC refuses those beyond.
constexpr int kMaxThreads = 64;

// gRPC only logs why it cannot listen, so a plain socket asks first.
absl::Status CheckPort(const Address& listen) {
  const Descriptor tcp(socket(listen.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (tcp.valid() &&
      setsockopt(tcp.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
      bind(tcp.get(), listen.get(), listen.size()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  return SystemError("listen for TCP on " + listen.ToString(), error);
}

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(
    const Server::Config& config) {
  if (config.certificates.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs = {{config.private_key, config.certificates}};
  return grpc::SslServerCredentials(options);
}

class GrpcServer final : public Server {
 public:
  GrpcServer(const std::string& token, Sessions& sessions)
      : service_(token, sessions) {}

  ~GrpcServer() override {
    // Otherwise the ranks whose calls end first would be blamed to the others.
    service_.sessions().EndAll();
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
    if (thread_.joinable()) thread_.join();
    if (queue_) queue_->Shutdown();
    server_.reset();
  }

  absl::Status Listen(const Config& config) {
    SWITCHML_RETURN_IF_ERROR(CheckPort(config.listen));
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    // Otherwise a second controller could share the port, and split the ranks.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // A stopped rank answers no ping, and must be left to its peers' timeout.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
    builder.SetMaxReceiveMessageSize(protocol::kMaxRankMessageBytes);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxThreads));
    builder.AddListeningPort(config.listen.ToString(), CredentialsOf(config),
                             &port_);
    builder.RegisterService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_ && !config.certificates.empty()) {
      return absl::InvalidArgumentError(
          "cannot serve TLS; check that both files are whole, and that "
          "--tls-key is the key of the first certificate in --tls-cert");
    }
    if (!server_) {
      return absl::UnavailableError(absl::StrCat("cannot listen on ",
                                                 config.listen.ToString(),
                                                 "; choose another port"));
    }
    for (const TcpSocket& listener : SocketsListeningOn(port())) {
      KeepAlive(listener, kSilentHostLimit);
    }
    SWITCHML_ASSIGN_OR_RETURN(thread_, StartThread("switchml-ranks", [this] {
                                ServeRanks(service_, *queue_);
                              }));
    return absl::OkStatus();
  }

  uint16_t port() const override { return static_cast<uint16_t>(port_); }

 private:
  Service service_;
  int port_ = 0;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Config& config,
                                                      Sessions& sessions) {
  auto server = std::make_unique<GrpcServer>(config.token, sessions);
  SWITCHML_RETURN_IF_ERROR(server->Listen(config));
  return server;
}

}  // namespace switchml::controller
