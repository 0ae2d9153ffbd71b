#pragma once

#include "runtime/memory.h"
#include "runtime/workers.h"

namespace STRETTO_NS {

// Measures how fast the threads read memory, in the way that the kernels read weights.
class BandwidthProbe {
 public:
  BandwidthProbe(std::shared_ptr<Workers> workers, size_t bytes);

  double bytes_per_second();

 private:
  std::shared_ptr<Workers> workers_;
  Region memory_;
};

}  // namespace STRETTO_NS
