#pragma once

#include <cstddef>

#include "runtime/workers.h"

namespace STRETTO_NS {

// Bytes per second at which these threads read `bytes` of memory, at best over a few passes.
double measure_bandwidth(Workers& workers, size_t bytes);

}  // namespace STRETTO_NS
