#include "controller/attendance.h"

#include <chrono>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "controller/messages.h"
#include "lib/support/status.h"

namespace switchml::controller {
namespace {

// A rank has only a few messages due at once, so one with more is not reading.
constexpr size_t kMaxUnsent = 64;
constexpr std::chrono::milliseconds kTickPeriod(50);

// What a tag in the completion queue points to.
using Handler = std::function<void(bool ok)>;

// What all calls share.
struct Desk {
  Service& service;
  grpc::ServerCompletionQueue& queue;
  int calls = 0;  // With the one that is awaited.
};

// One call. It owns itself until that has finished. Any thread may call Send;
// all else runs on the queue's.
class Attendance {
 public:
  static void AwaitNext(Desk& desk) {
    auto* const self = new Attendance(desk);
    desk.service.RequestAttend(&self->context_, &self->call_, &desk.queue,
                               &desk.queue, &self->on_called_);
  }

 private:
  explicit Attendance(Desk& desk) : desk_(desk), service_(desk.service) {
    ++desk_.calls;
  }
  ~Attendance() { --desk_.calls; }

  void OnCalled(bool ok) {
    if (!ok) {
      delete this;
      return;
    }
    AwaitNext(desk_);
    if (const absl::Status status = service_.Authenticate(context_);
        !status.ok()) {
      return Refuse(status);
    }
    call_.Read(&received_, &on_read_);
  }

  void OnRead(bool ok) {
    Sessions& sessions = service_.sessions();
    if (!seat_) {
      const absl::Status status = Join(ok);
      if (!status.ok()) return Refuse(status);
    } else if (!ok || received_.has_leave()) {
      sessions.Depart(*seat_, ok ? &received_.leave() : nullptr);
      return Close(absl::OkStatus());
    } else {
      sessions.Hear(*seat_, received_);
    }
    call_.Read(&received_, &on_read_);
  }

  absl::Status Join(bool was_read) {
    if (!was_read || !received_.has_join()) {
      return absl::InvalidArgumentError(
          "the first message was not a Join; join through libswitchml");
    }
    SWITCHML_ASSIGN_OR_RETURN(const Address from,
                              Address::FromUri(context_.peer()));
    SWITCHML_ASSIGN_OR_RETURN(
        seat_, service_.sessions().Join(
                   received_.join(), from,
                   [this](const v1::ControllerMessage& sent) { Send(sent); }));
    return absl::OkStatus();
  }

  void Refuse(const absl::Status& status) {
    service_.sessions().NoteRefusal(context_.peer(), status);
    Send(EndingOf(status, std::nullopt));
    Close(status);
  }

  void Send(const v1::ControllerMessage& message) {
    const std::lock_guard lock(mutex_);
    if (unsent_.size() == kMaxUnsent) return context_.TryCancel();
    unsent_.push_back(message);
    if (unsent_.size() == 1) Proceed();
  }

  void OnWritten(bool ok) {
    const std::lock_guard lock(mutex_);
    unsent_.pop_front();
    if (!ok) unsent_.clear();
    Proceed();
  }

  // Nothing is read or sent after this.
  void Close(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    closing_ = status;
    if (unsent_.empty()) Proceed();
  }

  // Needs the lock, and no write under way.
  void Proceed() {
    if (!unsent_.empty()) {
      call_.Write(unsent_.front(), &on_written_);
    } else if (closing_) {
      call_.Finish(ToGrpc(*closing_), &on_finished_);
    }
  }

  Desk& desk_;
  Service& service_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<v1::ControllerMessage, v1::RankMessage> call_{
      &context_};
  v1::RankMessage received_;
  std::optional<Seat> seat_;

  std::mutex mutex_;
  std::deque<v1::ControllerMessage> unsent_;  // The first is being written.
  std::optional<absl::Status> closing_;

  Handler on_called_ = [this](bool ok) { OnCalled(ok); };
  Handler on_read_ = [this](bool ok) { OnRead(ok); };
  Handler on_written_ = [this](bool ok) { OnWritten(ok); };
  Handler on_finished_ = [this](bool /*ok*/) { delete this; };
};

}  // namespace

void ServeRanks(Service& service, grpc::ServerCompletionQueue& queue) {
  using Clock = std::chrono::system_clock;  // The only one that gRPC takes.
  Desk desk = {service, queue};
  Attendance::AwaitNext(desk);
  while (desk.calls > 0) {
    const Clock::time_point deadline = service.sessions().Tick()
                                           ? Clock::now() + kTickPeriod
                                           : Clock::time_point::max();
    void* tag = nullptr;
    bool ok = false;
    if (queue.AsyncNext(&tag, &ok, deadline) !=
        grpc::CompletionQueue::GOT_EVENT) {
      continue;
    }
    // A copy, since the handler may destroy its owner.
    const Handler handler = *static_cast<Handler*>(tag);
    handler(ok);
  }
}

}  // namespace switchml::controller
