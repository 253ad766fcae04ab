// Expectations about jobs and errors.

#ifndef SWITCHML_TESTS_JOBS_EXPECT_H_
#define SWITCHML_TESTS_JOBS_EXPECT_H_

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/jobs/cluster.h"

namespace switchml::testing {

using Phrases = std::vector<std::string>;

inline void ExpectPhrases(const std::string& text, const Phrases& phrases) {
  for (const std::string& phrase : phrases) {
    EXPECT_THAT(text, ::testing::HasSubstr(phrase));
  }
}

// Every rank ends well, with the same bits as the others.
inline void ExpectSuccess(std::vector<Process>& ranks) {
  for (Process& rank : ranks) {
    ASSERT_EQ(rank.Wait(), 0) << rank.Stderr();
    EXPECT_EQ(Printed(rank, "checksum"), Printed(ranks.front(), "checksum"));
  }
}

inline void ExpectFailure(Process& rank, ErrorCode code,
                          const Phrases& phrases) {
  ASSERT_EQ(rank.Wait(), ExitOf(code)) << rank.Stderr();
  const std::string log = rank.Stderr();
  ExpectPhrases(log.substr(log.rfind("error: ")), phrases);
}

inline void ExpectError(const std::function<void()>& action, ErrorCode code,
                        const Phrases& phrases) {
  const Error error = ErrorFrom(action);
  EXPECT_EQ(error.code(), code) << error.what();
  ExpectPhrases(error.what(), phrases);
}

}  // namespace switchml::testing

#endif  // SWITCHML_TESTS_JOBS_EXPECT_H_
