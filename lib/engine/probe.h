// Proves, before any collective, that full-size packets pass both ways.

#ifndef SWITCHML_LIB_ENGINE_PROBE_H_
#define SWITCHML_LIB_ENGINE_PROBE_H_

#include "lib/engine/driver.h"

namespace switchml::engine {

// Sends probes until one is echoed, or `limit` has passed. The first to arrive
// also tells the aggregator where this rank is.
bool Probe(const Route& route, Time limit);

}  // namespace switchml::engine

#endif  // SWITCHML_LIB_ENGINE_PROBE_H_
