// A weight matrix, repacked into strips.
#pragma once

#include <span>

#include "matrix/kernels.h"
#include "runtime/workers.h"

namespace STRETTO_NS {

class Matrix {
 public:
  using Bytes = std::span<const std::byte>;

  // With a gate of the same shape and format, each strip pairs gate rows with their own rows.
  Matrix(Workers& workers, Arena& arena, std::string_view format, int rows, int columns,
         Bytes weights, Bytes gate);

  const FormatKernels& kernels;
  const int rows, columns, blocks;
  const bool gated;

  int strips() const { return divide_up(rows, gated ? kLanes : kStripRows); }
  size_t strip_bytes() const { return kStripRows * kernels.block_bytes * blocks; }
  std::byte* strip(int index) const { return data_.get() + index * strip_bytes(); }

  void read_row(int row, float* to) const {
    kernels.read_row(strip(row / kStripRows), row % kStripRows, blocks, to);
  }

 private:
  std::shared_ptr<std::byte> data_;
};

using MatrixPtr = std::shared_ptr<Matrix>;

}  // namespace STRETTO_NS
