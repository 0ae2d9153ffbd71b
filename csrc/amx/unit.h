// Intel's matrix unit: eight registers of up to 16 rows of 64 bytes.
//
// In assembly, since GCC's intrinsics take no template arguments and do not tell the compiler which
// memory they read.
#pragma once

#include "runtime/common.h"
#include "simd/vector.h"

namespace STRETTO_NS::amx {

inline constexpr int kMostTokens = 16, kMostColumns = 64;

// The registers have fixed roles. An index wraps around within its role, so a loop's can be used.
inline constexpr int kSums = 4, kInputs = 2, kWeights = 2;
constexpr int sum_register(int index) { return index % kSums; }
constexpr int input_register(int index) { return kSums + index % kInputs; }
constexpr int weight_register(int index) { return kSums + kInputs + index % kWeights; }

// While it lives, the registers are shaped for `tokens` by `columns` inputs, times one panel.
class Unit {
 public:
  Unit(int tokens, int columns) {
    struct {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } shapes;
    const auto shape = [&](int first, int registers, int rows, int row_bytes) {
      std::fill_n(shapes.rows + first, registers, rows);
      std::fill_n(shapes.row_bytes + first, registers, row_bytes);
    };
    shape(sum_register(0), kSums, tokens, sizeof(Ints));
    shape(input_register(0), kInputs, tokens, columns);
    shape(weight_register(0), kWeights, columns / 4, sizeof(Words));
    asm volatile("ldtilecfg %0" ::"m"(shapes));
  }
  // Or the system would save 8 kB more at each switch of threads.
  ~Unit() { asm volatile("tilerelease"); }
  Unit(const Unit&) = delete;
};

template <int kRegister>
inline void load_rows(const void* from, size_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kRegister) : "memory");
}

template <int kInput>
inline void load_inputs(const int8_t* codes, size_t token_stride) {
  load_rows<input_register(kInput)>(codes, token_stride);
}

template <int kWeight>
inline void load_weights(const Words* steps) {
  load_rows<weight_register(kWeight)>(steps, sizeof *steps);
}

template <int kSum>
inline void clear() {
  asm volatile("tilezero %%tmm%c0" ::"i"(sum_register(kSum)));
}

template <int kSum, int kInput, int kWeight, bool kSignedWeights>
inline void add_product() {
  constexpr int kTo = sum_register(kSum), kX = input_register(kInput),
                kW = weight_register(kWeight);
  if constexpr (kSignedWeights) {
    asm volatile("tdpbssd %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"i"(kW), "i"(kX), "i"(kTo));
  } else {
    asm volatile("tdpbsud %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"i"(kW), "i"(kX), "i"(kTo));
  }
}

using StoredSums = Ints[kSums][kMostTokens];

template <int kSum>
inline void store_sum(StoredSums& to) {
  constexpr int kFrom = sum_register(kSum);
  asm volatile("tilestored %%tmm%c3, (%1,%2,1)"
               : "=m"(to[kFrom])
               : "r"(to[kFrom]), "r"(sizeof(Ints)), "i"(kFrom));
}

}  // namespace STRETTO_NS::amx
