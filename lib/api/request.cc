#include "switchml/request.h"

#include <optional>
#include <utility>

#include "lib/api/access.h"
#include "lib/engine/completion.h"
#include "lib/support/clock.h"

namespace switchml {

void Request::Wait() const {
  if (completion_) internal::ThrowIfError(completion_->Wait());
}

bool Request::Test() const { return WaitForSeconds(0); }

bool Request::WaitForSeconds(double seconds) const {
  if (!completion_) return true;
  const std::optional<absl::Status> status =
      completion_->WaitFor(FromSeconds(seconds));
  if (status) internal::ThrowIfError(*status);
  return status.has_value();
}

void Request::OnDone(std::function<void(const Error*)> callback) const {
  if (!callback) {
    throw Error(ErrorCode::kInvalidArgument,
                "OnDone: the callback is empty; pass a function");
  }
  if (!completion_) return callback(nullptr);
  completion_->OnDone(
      [callback = std::move(callback)](const absl::Status& status) {
        if (status.ok()) return callback(nullptr);
        const Error error = internal::ErrorOf(status);
        callback(&error);
      });
}

}  // namespace switchml
