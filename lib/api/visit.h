// Notices a signal handler that calls exit() in the middle of a call of ours.

#ifndef SWITCHML_LIB_API_VISIT_H_
#define SWITCHML_LIB_API_VISIT_H_

namespace switchml::internal {

// Marks its thread as inside the library. No user's code runs there, but for a
// signal handler, which must not wait for what the thread was doing.
class Visit {
 public:
  Visit() { ++depth_; }
  ~Visit() { --depth_; }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  static bool interrupted() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

}  // namespace switchml::internal

#endif  // SWITCHML_LIB_API_VISIT_H_
