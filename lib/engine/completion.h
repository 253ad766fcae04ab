// The outcome of one collective, for those who wait for it.

#ifndef SWITCHML_LIB_ENGINE_COMPLETION_H_
#define SWITCHML_LIB_ENGINE_COMPLETION_H_

#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/status.h"

namespace switchml::internal {

// Shared by the engine and the requests. Any thread may call it.
class Completion {
 public:
  using Callback = std::function<void(const absl::Status&)>;

  explicit Completion(pid_t process) : process_(process) {}

  // Where its engine runs. In a forked child it would never finish.
  pid_t process() const { return process_; }

  // Called once. Returns the callbacks, for the caller to run.
  [[nodiscard]] std::vector<Callback> Finish(const absl::Status& status);

  absl::Status Wait();
  std::optional<absl::Status> WaitFor(std::chrono::nanoseconds limit);

  // Runs `callback` at once if the collective has finished.
  void OnDone(Callback callback);

 private:
  const pid_t process_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::optional<absl::Status> status_;
  std::vector<Callback> callbacks_;
};

}  // namespace switchml::internal

#endif  // SWITCHML_LIB_ENGINE_COMPLETION_H_
