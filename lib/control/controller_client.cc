#include "lib/control/controller_client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_replace.h"
#include "lib/protocol/terms.h"
#include "lib/support/status.h"
#include "lib/support/thread.h"
#include "proto/controller.grpc.pb.h"

namespace switchml::control {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using Call = grpc::ClientReaderWriter<v1::RankMessage, v1::ControllerMessage>;

// Between attempts to reach a controller that is not there yet.
constexpr milliseconds kFirstPause(20);
constexpr milliseconds kLongestPause(500);
constexpr seconds kWarnAfter(3);
// For the controller to say who is missing, or to take a rank's last word.
constexpr seconds kAnswerPatience(1);

std::shared_ptr<grpc::Channel> Dial(const Address& address) {
  grpc::ChannelArguments arguments;
  // A proxy for the web cannot carry the packets that follow.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A shared connection would also share its back-off after a failure.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(
      absl::StrCat(address.family() == AF_INET ? "ipv4:" : "ipv6:",
                   absl::StrReplaceAll(address.ToString(), {{"%", "%25"}})),
      grpc::InsecureChannelCredentials(), arguments);
}

// gRPC's text ends with the part that matters, such as "Connection refused".
std::string Gist(const grpc::Status& status) {
  const std::string text = status.error_message();
  const size_t colon = text.rfind(": ");
  return Escaped(colon == std::string::npos ? text : text.substr(colon + 2));
}

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name = {};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

Ending ReadEnding(const v1::Ending& ending) {
  const auto code = static_cast<absl::StatusCode>(ending.code());
  return {
      {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code,
       ending.message()},
      ending.has_sequence() ? std::optional(ending.sequence()) : std::nullopt};
}

// Returns nothing if the plan could not be followed safely.
std::vector<Assignment> ReadPlan(const v1::Plan& plan, int ranks,
                                 const Address& controller) {
  const uint32_t bytes = plan.payload_bytes();
  const uint32_t least =
      protocol::kLaneBytes * (plan.switch_lanes() ? ranks : 1);
  if (bytes < least || bytes > UINT16_MAX ||
      bytes % protocol::kLaneBytes != 0) {
    return {};
  }
  std::vector<Assignment> assignments;
  for (const v1::Stripe& stripe : plan.stripes()) {
    if (stripe.slots() == 0 || stripe.slots() > protocol::kMaxSlots) return {};
    assignments.push_back({{.id = static_cast<uint16_t>(stripe.id()),
                            .key = stripe.key(),
                            .ranks = ranks,
                            .first_slot = stripe.first_slot(),
                            .slots = stripe.slots(),
                            .first_round = stripe.first_round(),
                            .payload_bytes = bytes,
                            .switch_lanes = plan.switch_lanes()},
                           stripe.window(),
                           controller.WithPort(stripe.port())});
  }
  return assignments;
}

// Its thread dials, and then sleeps in Read for as long as the call lasts.
class GrpcClient final : public ControllerClient {
 public:
  GrpcClient(Application application, const backends::Transport& transport,
             Log log)
      : application_(std::move(application)),
        transport_(transport),
        log_(std::move(log)),
        title_("the controller at " + application_.controller.ToString()) {}

  ~GrpcClient() override {
    if (!thread_.joinable()) return;
    std::unique_lock lock(mutex_);
    // Cancelling could overtake the last message.
    if (left_) {
      changed_.wait_for(lock, kAnswerPatience, [this] { return !context_; });
    }
    left_ = true;
    if (context_ != nullptr) context_->TryCancel();
    changed_.notify_all();
    lock.unlock();
    thread_.join();
  }

  absl::Status Join() {
    SWITCHML_ASSIGN_OR_RETURN(thread_,
                              StartThread("switchml-call", [this] { Run(); }));
    const auto start = std::chrono::steady_clock::now();
    const auto answered = [this] { return joined() || ending_.has_value(); };
    std::unique_lock lock(mutex_);
    if (application_.timeout > kWarnAfter &&
        !changed_.wait_for(lock, kWarnAfter, answered) && call_ == nullptr) {
      log_.Warn(absl::StrCat("waiting for ", title_, " (", obstacle_, "); ",
                             kRemedy));
    }
    if (!changed_.wait_until(lock, start + application_.timeout, answered)) {
      if (Write(Stall(0))) changed_.wait_for(lock, kAnswerPatience, answered);
    }
    if (joined()) return absl::OkStatus();
    if (ending_) return ending_->cause;
    return absl::UnavailableError(
        absl::StrCat("cannot reach ", title_, " within ", timeout_seconds(),
                     " s (", obstacle_, "); ", kRemedy));
  }

  const std::vector<Assignment>& assignments() const override {
    return assignments_;
  }

  void Watch(std::function<void(const Ending&)> watcher) override {
    std::unique_lock lock(mutex_);
    watcher_ = std::move(watcher);
    const std::optional<Ending> earlier = ending_;
    lock.unlock();
    if (earlier) watcher_(*earlier);
  }

  void ReportMismatch(uint64_t sequence, const std::string& call) override {
    v1::RankMessage message;
    message.mutable_mismatch()->set_sequence(sequence);
    message.mutable_mismatch()->set_call(call);
    const std::lock_guard lock(mutex_);
    Write(message);
  }

  void ReportStall(uint64_t sequence) override {
    const std::lock_guard lock(mutex_);
    Write(Stall(sequence));
  }

  void Leave(uint64_t completed, const std::string& reason) override {
    v1::RankMessage message;
    message.mutable_leave()->set_completed(completed);
    message.mutable_leave()->set_reason(
        reason.substr(0, protocol::kMaxRankMessageBytes / 2));
    const std::lock_guard lock(mutex_);
    Write(message);
    left_ = true;
  }

 private:
  static constexpr char kRemedy[] =
      "start switchml-controller there, set SWITCHML_CONTROLLER, or run this "
      "program under switchml-run";

  bool joined() const { return !assignments_.empty(); }
  double timeout_seconds() const {
    return std::chrono::duration<double>(application_.timeout).count();
  }

  v1::RankMessage Stall(uint64_t sequence) const {
    v1::RankMessage message;
    message.mutable_stall()->set_sequence(sequence);
    message.mutable_stall()->set_seconds(timeout_seconds());
    return message;
  }

  v1::RankMessage Greeting(size_t max_packet_bytes) const {
    v1::RankMessage message;
    v1::Join& join = *message.mutable_join();
    join.set_wire_version(protocol::kVersion);
    join.set_session(application_.session);
    join.set_rank(application_.rank);
    join.set_world_size(application_.world_size);
    join.set_host(HostName());
    join.set_pid(getpid());
    join.set_encoding(application_.encoding);
    join.set_threads(application_.threads);
    join.set_max_packet_bytes(max_packet_bytes);
    return message;
  }

  // Needs the lock. So few bytes are written that it never waits for room.
  bool Write(const v1::RankMessage& message) {
    return call_ != nullptr && !left_ && call_->Write(message);
  }

  void Run() {
    for (milliseconds pause = kFirstPause;;
         pause = std::min(2 * pause, kLongestPause)) {
      const absl::Status status = TryEachAddress();
      std::unique_lock lock(mutex_);
      if (left_) return;
      if (joined() || !absl::IsUnavailable(status)) {
        const absl::Status cause =
            joined() ? absl::UnavailableError(absl::StrCat(
                           "lost ", title_,
                           "; see its log, and start it and the job again"))
                     : status;
        lock.unlock();
        End({cause, std::nullopt});
        return;
      }
      obstacle_ = std::string(status.message());
      if (changed_.wait_for(lock, pause, [this] { return left_; })) return;
    }
  }

  absl::Status TryEachAddress() {
    SWITCHML_ASSIGN_OR_RETURN(const auto addresses,
                              Address::Resolve(application_.controller));
    absl::Status first;
    for (const Address& address : addresses) {
      absl::Status status = Converse(address);
      if (joined() || !absl::IsUnavailable(status)) return status;
      first.Update(status);
    }
    return first;
  }

  // Returns why the call ended, which is never OK.
  absl::Status Converse(const Address& address) {
    SWITCHML_ASSIGN_OR_RETURN(const size_t max_packet_bytes,
                              transport_.MaxPacketBytes(address));
    const auto stub = v1::Controller::NewStub(Dial(address));
    grpc::ClientContext context;
    context.AddMetadata(protocol::kTokenKey, application_.token);
    std::unique_lock lock(mutex_);
    if (left_) return absl::CancelledError();
    context_ = &context;
    lock.unlock();

    const std::unique_ptr<Call> call = stub->Attend(&context);
    lock.lock();
    call_ = call.get();
    if (Write(Greeting(max_packet_bytes))) obstacle_ = "no answer";
    lock.unlock();

    v1::ControllerMessage message;
    while (call->Read(&message)) Hear(message, address);

    lock.lock();
    call_ = nullptr;
    context_ = nullptr;
    changed_.notify_all();
    lock.unlock();
    const grpc::Status status = call->Finish();
    // A controller that is stopping cancels its calls, and may be back soon.
    if (status.error_code() == grpc::UNAVAILABLE ||
        status.error_code() == grpc::CANCELLED) {
      return absl::UnavailableError(Gist(status));
    }
    return absl::PermissionDeniedError(absl::StrCat(
        title_, " did not take the call (gRPC status ", status.error_code(),
        " ", Quoted(status.error_message()),
        "); check that SWITCHML_CONTROLLER names a switchml-controller"));
  }

  void Hear(const v1::ControllerMessage& message, const Address& address) {
    if (message.has_warning()) {
      log_.Warn(message.warning());
    } else if (message.has_ending()) {
      End(ReadEnding(message.ending()));
    } else if (message.has_plan() && !joined()) {
      auto assignments =
          ReadPlan(message.plan(), application_.world_size, address);
      if (assignments.empty()) {
        End({absl::InternalError(absl::StrCat(
                 title_,
                 " sent a plan that cannot be followed; use the same "
                 "release of SwitchML for it and the ranks")),
             0});
        return;
      }
      const std::lock_guard lock(mutex_);
      assignments_ = std::move(assignments);
      changed_.notify_all();
    }
  }

  void End(const Ending& ending) {
    std::unique_lock lock(mutex_);
    if (!ending_) ending_ = ending;
    const bool watched = watcher_ != nullptr;
    changed_.notify_all();
    lock.unlock();
    if (watched) watcher_(ending);
  }

  const Application application_;
  const backends::Transport& transport_;
  const Log log_;
  const std::string title_;

  std::mutex mutex_;
  std::condition_variable changed_;
  grpc::ClientContext* context_ = nullptr;
  Call* call_ = nullptr;
  std::string obstacle_ = "no answer";   // To the latest attempt.
  std::vector<Assignment> assignments_;  // Written once, by the thread.
  std::optional<Ending> ending_;
  std::function<void(const Ending&)> watcher_;
  bool left_ = false;

  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ControllerClient>> ControllerClient::Join(
    Application application, const backends::Transport& transport, Log log) {
  auto client = std::make_unique<GrpcClient>(std::move(application), transport,
                                             std::move(log));
  SWITCHML_RETURN_IF_ERROR(client->Join());
  return client;
}

}  // namespace switchml::control
