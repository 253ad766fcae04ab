#include "controller/server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>

#include <chrono>
#include <utility>

#include "lib/protocol/terms.h"
#include "lib/support/descriptor.h"
#include "lib/support/status.h"
#include "proto/controller.grpc.pb.h"

namespace switchml::controller {
namespace {

using Call = grpc::ServerReaderWriter<v1::ControllerMessage, v1::RankMessage>;

// Takes as long wherever the two differ.
bool SameSecret(grpc::string_ref given, const std::string& secret) {
  if (given.size() != secret.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < secret.size(); ++i) {
    difference |= given.data()[i] ^ secret[i];
  }
  return difference == 0;
}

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

// Each rank's call has a thread, which sleeps in Read.
class GrpcServer final : public Server, public v1::Controller::Service {
 public:
  GrpcServer(std::string token, Sessions& sessions, Log log)
      : token_(std::move(token)), sessions_(sessions), log_(std::move(log)) {}

  ~GrpcServer() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Listen(const Address& listen) {
    SWITCHML_RETURN_IF_ERROR(CheckPort(listen));
    grpc::ServerBuilder builder;
    // Otherwise a second controller could share the port, and split the ranks.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(protocol::kMaxRankMessageBytes);
    builder.AddListeningPort(listen.ToString(),
                             grpc::InsecureServerCredentials(), &port_);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (server_) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat(
        "cannot listen on ", listen.ToString(), "; choose another port"));
  }

  uint16_t port() const override { return static_cast<uint16_t>(port_); }

  grpc::Status Attend(grpc::ServerContext* context, Call* call) override {
    const absl::Status status = Serve(*context, *call);
    if (status.ok()) return grpc::Status::OK;
    log_.Info(
        absl::StrCat("refused ", context->peer(), ": ", status.message()));
    v1::ControllerMessage refusal;
    refusal.mutable_ending()->set_code(static_cast<uint32_t>(status.code()));
    refusal.mutable_ending()->set_message(std::string(status.message()));
    call->Write(refusal);
    return {static_cast<grpc::StatusCode>(status.code()),
            std::string(status.message())};
  }

 private:
  absl::Status Authenticate(const grpc::ServerContext& context) const {
    const auto& metadata = context.client_metadata();
    const auto given = metadata.find(protocol::kTokenKey);
    if (token_.empty() ||
        (given != metadata.end() && SameSecret(given->second, token_))) {
      return absl::OkStatus();
    }
    return absl::PermissionDeniedError(
        "the token is missing or wrong; set SWITCHML_TOKEN to the "
        "controller's");
  }

  absl::Status Serve(const grpc::ServerContext& context, Call& call) {
    SWITCHML_RETURN_IF_ERROR(Authenticate(context));
    v1::RankMessage message;
    if (!call.Read(&message) || !message.has_join()) {
      return absl::InvalidArgumentError(
          "the first message was not a Join; join through libswitchml");
    }
    SWITCHML_ASSIGN_OR_RETURN(const Address from,
                              Address::FromUri(context.peer()));
    // A rank is sent at most three short messages, so a write never waits for
    // the rank to read.
    const auto outbox = [&call](const v1::ControllerMessage& reply) {
      call.Write(reply);
    };
    SWITCHML_ASSIGN_OR_RETURN(const Seat seat,
                              sessions_.Join(message.join(), from, outbox));
    bool left = false;
    while (!left && call.Read(&message)) {
      left = message.has_leave();
      if (!left) sessions_.Report(seat, message);
    }
    sessions_.Depart(seat, left ? &message.leave() : nullptr);
    return absl::OkStatus();
  }

  std::string token_;
  Sessions& sessions_;
  Log log_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Address& listen,
                                                      std::string token,
                                                      Sessions& sessions,
                                                      Log log) {
  auto server =
      std::make_unique<GrpcServer>(std::move(token), sessions, std::move(log));
  SWITCHML_RETURN_IF_ERROR(server->Listen(listen));
  return server;
}

}  // namespace switchml::controller
