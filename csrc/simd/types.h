// Vectors of kLanes 32-bit lanes. The instruction set's header defines kLanes, then includes this.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace STRETTO_NS {

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Half = uint16_t;
using ByteTable = std::array<int8_t, 16>;

template <class T>
inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
inline void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Subtracting zero keeps every bit, the sign of -0 too, so compilers emit a bare broadcast.
inline Floats splat(float value) { return value - Floats{}; }
inline Ints splat(int32_t value) { return value - Ints{}; }

}  // namespace STRETTO_NS
