// The handle of a collective that runs in the background.

#ifndef SWITCHML_REQUEST_H_
#define SWITCHML_REQUEST_H_

#include <chrono>
#include <functional>
#include <memory>

#include "switchml/error.h"
#include "switchml/export.h"

namespace switchml {

namespace internal {
class Access;
class Completion;
}  // namespace internal

// Copies share one collective, and any thread may call them. Dropping a request
// does not cancel it: its buffers stay in use until it has finished. Requests
// of one communicator finish in the order they were made.
class SWITCHML_API Request {
 public:
  // A request that has finished already.
  Request() = default;

  // Each of these three throws the collective's Error if it has failed.
  void Wait() const;
  bool Test() const;  // Whether it has finished.
  template <typename Rep, typename Period>
  bool WaitFor(std::chrono::duration<Rep, Period> limit) const {
    return WaitForSeconds(std::chrono::duration<double>(limit).count());
  }

  // Calls `callback` once, with the error or with null. If the request has
  // finished, that happens here and now. Otherwise it happens on a thread of
  // the communicator that runs only callbacks, perhaps after Wait() returns,
  // and at the latest before the communicator's destructor does.
  void OnDone(std::function<void(const Error*)> callback) const;

 private:
  friend class internal::Access;

  bool WaitForSeconds(double seconds) const;

  std::shared_ptr<internal::Completion> completion_;
};

}  // namespace switchml

#endif  // SWITCHML_REQUEST_H_
