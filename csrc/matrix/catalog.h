// Every weight format.
#pragma once

#include "matrix/kernels.h"

namespace STRETTO_NS {

extern const FormatKernels kF32, kF16, kBF16, kQ8_0, kQ4_0, kQ5_0, kQ5_1, kQ4_K, kQ5_K, kQ6_K;

inline constexpr const FormatKernels* kFormats[] = {&kF32,  &kF16,  &kBF16, &kQ8_0, &kQ4_0,
                                                    &kQ5_0, &kQ5_1, &kQ4_K, &kQ5_K, &kQ6_K};

}  // namespace STRETTO_NS
