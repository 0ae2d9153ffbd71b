// Activations: rows of floats. The op that writes a buffer says which rows it has.
#pragma once

#include <algorithm>

#include "runtime/common.h"
#include "runtime/memory.h"
#include "runtime/rows.h"

namespace STRETTO_NS {

class Buffer {
 public:
  // Kernels may read and write whole vectors up to a multiple of this, past a row's width.
  static constexpr int kPadding = 32;

  // Three more cache lines let two vectors start at any column, and keep the same column of
  // successive rows out of one cache set.
  explicit Buffer(int width) : width_(width), stride_(round_up<size_t>(width, kPadding) + 48) {
    require(width > 0, "a buffer needs a positive width");
  }

  int width() const { return width_; }
  int rows() const { return int(rows_.size()); }
  const RowSet& row_set() const { return *row_set_; }
  float* row(int index) const { return rows_[index]; }

  void resize(const RowSet& rows) {
    auto* data = reinterpret_cast<float*>(memory_.reserve(rows.size() * stride_ * sizeof(float)));
    view(rows, [&](int row) { return data + row * stride_; });
  }

  // Makes the rows stand for memory that another buffer owns.
  template <class Locate>
  void view(const RowSet& rows, Locate locate) {
    rows_.resize(rows.size());
    row_set_ = &rows;
    for (int row = 0; row < rows.size(); row++) rows_[row] = locate(row);
  }

  // For an op that needs its input again when a draft is accepted.
  void copy_from(const Buffer& other) {
    copy_.resize(other.rows() * stride_);
    view(other.row_set(), [&](int row) { return &copy_[row * stride_]; });
    for (int index = 0; index < rows(); index++) std::copy_n(other.row(index), width_, row(index));
  }

 private:
  int width_;
  size_t stride_;
  const RowSet* row_set_ = nullptr;
  std::vector<float*> rows_;
  Region memory_;
  std::vector<float> copy_;  // every layer has some of these, so they get no huge page each
};

using BufferPtr = std::shared_ptr<Buffer>;

inline const RowSet& common_rows(const Buffer& a, const Buffer& b) {
  require(&a.row_set() == &b.row_set(), "rows differ");
  return a.row_set();
}

}  // namespace STRETTO_NS
