// Combines a Config with the environment.

#ifndef SWITCHML_INTEGRATIONS_ORIGINAL_SETUP_H_
#define SWITCHML_INTEGRATIONS_ORIGINAL_SETUP_H_

#include "absl/status/statusor.h"
#include "switchml/context.h"
#include "switchml/options.h"

namespace switchml::original {

// The two agree wherever both have a field.
struct Setup {
  Config config;
  Options options;
};

// Finds switchml.cfg if `given` is null. Warns of what the user may not expect.
absl::StatusOr<Setup> ResolveSetup(const Config* given);

// For a worker that has no file: under a launcher, which says all that is
// needed, the back end is not the dummy.
void FollowLauncher(Config& config);

}  // namespace switchml::original

#endif  // SWITCHML_INTEGRATIONS_ORIGINAL_SETUP_H_
