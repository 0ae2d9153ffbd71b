// Kernels for the formats with blocks of 32.
#include "matrix/catalog.h"
#include "matrix/formats.h"
#include "matrix/quantized.h"

namespace STRETTO_NS {

constinit const FormatKernels kQ8_0 = quantized_kernels<Q8_0>("Q8_0");
constinit const FormatKernels kQ4_0 = quantized_kernels<Q4_0>("Q4_0");
constinit const FormatKernels kQ4_1 = quantized_kernels<Q4_1>("Q4_1");
constinit const FormatKernels kQ5_0 = quantized_kernels<Q5_0>("Q5_0");
constinit const FormatKernels kQ5_1 = quantized_kernels<Q5_1>("Q5_1");
constinit const FormatKernels kIQ4_NL = quantized_kernels<IQ4_NL>("IQ4_NL");
constinit const FormatKernels kMXFP4 = quantized_kernels<MXFP4>("MXFP4");

}  // namespace STRETTO_NS
