// Compiled once for each kernel that a model needs. kernel.cuh names it as `Kernel`.
#include "attention.cuh"
#include "candidates.cuh"
#include "recurrent.cuh"
#include "route.cuh"
#include "rowwise.cuh"
// After all that it may name
#include "kernel.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) run(const __grid_constant__ Kernel kernel) {
  kernel.run(blockIdx.x);
}
