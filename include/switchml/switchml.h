// The whole C++ interface of SwitchML.

#ifndef SWITCHML_SWITCHML_H_
#define SWITCHML_SWITCHML_H_

#include "switchml/collectives.h"   // IWYU pragma: export
#include "switchml/communicator.h"  // IWYU pragma: export
#include "switchml/error.h"         // IWYU pragma: export
#include "switchml/options.h"       // IWYU pragma: export
#include "switchml/request.h"       // IWYU pragma: export
#include "switchml/types.h"         // IWYU pragma: export

#endif  // SWITCHML_SWITCHML_H_
