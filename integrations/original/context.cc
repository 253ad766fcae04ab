// The public edge of Context, Job and Stats.

#include "switchml/context.h"

#include <cstdio>

#include "integrations/original/runtime.h"

namespace switchml {

using original::Runtime;

void Job::WaitToComplete() const {
  for (JobStatus seen = status_; seen != FINISHED && seen != FAILED;
       seen = status_) {
    if (Runtime::Get().forked()) return;
    status_.wait(seen);
  }
}

void Stats::LogStats() const {
  std::fprintf(stderr, "switchml statistics: %s\n",
               Runtime::Get().DescribeStats().c_str());
}

void Stats::ResetStats() { Runtime::Get().ResetStats(); }

Context& Context::GetInstance() {
  // The context itself has no destructor, so a static object that is destroyed
  // later can still call it.
  static Context context;
  static const struct Stopper {
    ~Stopper() { context.Stop(); }
  } stopper;
  return context;
}

bool Context::Start(Config* config) { return Runtime::Get().Start(config); }

void Context::Stop() { Runtime::Get().Stop(); }

std::shared_ptr<Job> Context::AllReduceAsync(void* in_ptr, void* out_ptr,
                                             std::uint64_t numel,
                                             DataType data_type,
                                             AllReduceOperation operation) {
  return Runtime::Get().Submit({in_ptr, out_ptr, numel, data_type}, operation);
}

std::shared_ptr<Job> Context::AllReduce(void* in_ptr, void* out_ptr,
                                        std::uint64_t numel, DataType data_type,
                                        AllReduceOperation operation) {
  std::shared_ptr<Job> job =
      AllReduceAsync(in_ptr, out_ptr, numel, data_type, operation);
  job->WaitToComplete();
  return job;
}

void Context::WaitForAllJobs() { Runtime::Get().WaitForAllJobs(); }

Context::ContextState Context::GetContextState() const {
  return Runtime::Get().state();
}

const Config& Context::GetConfig() const { return Runtime::Get().config(); }

}  // namespace switchml
