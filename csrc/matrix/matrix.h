// A weight matrix, or one for each group of rows, repacked into strips.
#pragma once

#include <optional>

#include "matrix/kernels.h"
#include "runtime/workers.h"

namespace STRETTO_NS {

// Weights as they lie in the file.
struct MatrixSource {
  const std::byte* data;
  size_t groups, rows, row_bytes, group_stride;

  const std::byte* row(int group, int index) const {
    return data + group * group_stride + index * row_bytes;
  }
};

class Matrix {
 public:
  // With a gate of the same shape and format, each strip pairs gate rows with their own rows.
  Matrix(Workers& workers, Arena& arena, std::string_view format, int columns, MatrixSource weights,
         std::optional<MatrixSource> gate);
  virtual ~Matrix() = default;

  const FormatKernels& kernels;
  const int groups, rows, columns, blocks;
  const bool gated;

  int strips() const { return divide_up(rows, gated ? kLanes : kStripRows); }
  size_t strip_bytes() const { return kStripRows * kernels.block_bytes * blocks; }
  std::byte* strip(size_t group, int index) const {
    return data_.get() + (group * strips() + index) * strip_bytes();
  }

  // The row that a slot of a strip holds; the last row is the padding.
  int row_in(int strip, int slot) const {
    return std::min(gated ? strip * kLanes + slot % kLanes : strip * kStripRows + slot, rows - 1);
  }
  bool is_gate(int slot) const { return gated && slot < kLanes; }

  void read_row(int row, float* to) const {
    kernels.read_row(strip(0, row / kStripRows), row % kStripRows, blocks, to);
  }

  // A product calls these in turn. Only `fetch` runs on many threads, each with its own scratch.
  virtual size_t scratch_bytes() const { return 0; }
  virtual void begin(Workers&, const RowSet&) {}
  virtual const std::byte* fetch(int group, int index, std::byte*) { return strip(group, index); }
  virtual void end() {}

 protected:
  // With room for only `stored` groups, and none of them packed.
  Matrix(Arena& arena, std::string_view format, int columns, size_t groups, size_t rows, bool gated,
         size_t stored);

 private:
  std::shared_ptr<std::byte> data_;
};

using MatrixPtr = std::shared_ptr<Matrix>;

}  // namespace STRETTO_NS
