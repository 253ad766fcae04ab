// The life of the process's one context, from Start() to exit.

#ifndef SWITCHML_INTEGRATIONS_ORIGINAL_RUNTIME_H_
#define SWITCHML_INTEGRATIONS_ORIGINAL_RUNTIME_H_

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "integrations/original/job_queue.h"
#include "integrations/original/setup.h"
#include "switchml/context.h"

namespace switchml::original {

// Any thread may call it. Callers wait on atomics and hold no lock meanwhile,
// so a signal handler that interrupts a wait can still exit.
class Runtime {
 public:
  // Never destroyed, since other threads may be calling it at exit.
  static Runtime& Get();

  bool Start(const Config* config);
  void Stop();

  std::shared_ptr<Job> Submit(const Tensor& tensor,
                              AllReduceOperation operation);
  void WaitForAllJobs();

  std::string DescribeStats();
  void ResetStats();

  Context::ContextState state() const { return state_; }
  const Config& config() const { return config_; }

  // Whether this is a child of the process that started the context, and so has
  // none of its threads.
  bool forked() const;

 private:
  // Leaves CREATED for STARTING, and returns the thread that joins.
  absl::StatusOr<std::thread> BeginStart(const Config* config);
  void FinishStart(const Setup& setup, const Log& log);
  void Enter(Context::ContextState state);

  std::atomic<pid_t> owner_ = 0;
  JobQueue jobs_;

  std::mutex mutex_;  // Held to change any of these.
  std::atomic<Context::ContextState> state_ = Context::CREATED;
  Config config_;
  Totals at_reset_;
};

}  // namespace switchml::original

#endif  // SWITCHML_INTEGRATIONS_ORIGINAL_RUNTIME_H_
