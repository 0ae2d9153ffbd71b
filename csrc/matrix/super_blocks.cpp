// Kernels for the formats with blocks of 256.
#include "matrix/catalog.h"
#include "matrix/formats.h"
#include "matrix/quantized.h"

namespace STRETTO_NS {

constinit const FormatKernels kQ2_K = quantized_kernels<Q2_K>("Q2_K");
constinit const FormatKernels kQ3_K = quantized_kernels<Q3_K>("Q3_K");
constinit const FormatKernels kQ4_K = quantized_kernels<Q4_K>("Q4_K");
constinit const FormatKernels kQ5_K = quantized_kernels<Q5_K>("Q5_K");
constinit const FormatKernels kQ6_K = quantized_kernels<Q6_K>("Q6_K");
constinit const FormatKernels kIQ4_XS = quantized_kernels<IQ4_XS>("IQ4_XS");

}  // namespace STRETTO_NS
