// Every weight format.
#pragma once

#include "matrix/kernels.h"

namespace STRETTO_NS {

extern const FormatKernels kF32, kF16, kBF16;
extern const FormatKernels kQ8_0, kQ4_0, kQ4_1, kQ5_0, kQ5_1, kIQ4_NL, kMXFP4;
extern const FormatKernels kQ2_K, kQ3_K, kQ4_K, kQ5_K, kQ6_K, kIQ4_XS;
extern const FormatKernels kIQ1_S, kIQ1_M, kIQ2_XXS, kIQ2_XS, kIQ2_S, kIQ3_XXS, kIQ3_S;

inline constexpr const FormatKernels* kFormats[] = {
    &kF32,    &kF16,   &kBF16,    &kQ8_0,   &kQ4_0,  &kQ4_1,    &kQ5_0, &kQ5_1,
    &kIQ4_NL, &kMXFP4, &kQ2_K,    &kQ3_K,   &kQ4_K,  &kQ5_K,    &kQ6_K, &kIQ4_XS,
    &kIQ1_S,  &kIQ1_M, &kIQ2_XXS, &kIQ2_XS, &kIQ2_S, &kIQ3_XXS, &kIQ3_S};

}  // namespace STRETTO_NS
