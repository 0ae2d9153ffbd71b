// Small helpers with no better home.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <stdexcept>
#include <type_traits>

namespace STRETTO_NS {

inline constexpr int kCacheLine = 64;

template <class T>
constexpr T divide_up(T value, std::type_identity_t<T> unit) {
  return (value + unit - 1) / unit;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> unit) {
  return divide_up(value, unit) * unit;
}

// Everything that comes from Python is checked before a kernel sees it.
inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

// Cuts a count into the fewest tiles of at most `most`, as even as they can be.
struct Tiling {
  int tiles, base, larger_tiles;

  Tiling(int count, int most)
      : tiles(divide_up(count, most)),
        base(tiles ? count / tiles : 0),
        larger_tiles(count - base * tiles) {}
  int first(int tile) const { return tile * base + std::min(tile, larger_tiles); }
  int size(int tile) const { return base + (tile < larger_tiles); }
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace STRETTO_NS
