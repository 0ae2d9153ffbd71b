// Activations: one row of floats per token. The op that writes a buffer sets its row count.
#pragma once

#include "runtime/common.h"
#include "runtime/memory.h"

namespace STRETTO_NS {

class Buffer {
 public:
  // Kernels may read and write whole vectors up to a multiple of this, past a row's width.
  static constexpr int kPadding = 32;

  // The extra cache line keeps the same column of successive rows out of one cache set.
  explicit Buffer(int width) : width_(width), stride_(round_up(width, kPadding) + 16) {
    require(width > 0, "a buffer needs a positive width");
  }

  int width() const { return width_; }
  int rows() const { return rows_; }
  float* row(int index) const { return reinterpret_cast<float*>(memory_.data()) + index * stride_; }

  void resize(int rows) {
    memory_.reserve(rows * stride_ * sizeof(float));
    rows_ = rows;
  }

 private:
  int width_, rows_ = 0;
  size_t stride_;
  Region memory_;
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace STRETTO_NS
