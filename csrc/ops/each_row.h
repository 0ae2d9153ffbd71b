// Shares rows out among the threads.
#pragma once

#include "runtime/buffer.h"
#include "runtime/plan.h"
#include "simd/vector.h"

namespace STRETTO_NS {

// Fewer rows than this are not worth waking another thread for.
inline constexpr int kRowsPerTask = 8;

// Calls body(row, thread).
template <class Body>
void each_row(const Step& step, int rows, const Body& body) {
  step.workers.run(divide_up(rows, kRowsPerTask), [&](int task, int thread) {
    const int end = std::min(rows, (task + 1) * kRowsPerTask);
    for (int row = task * kRowsPerTask; row < end; row++) body(row, thread);
  });
}

// Gives `out` those rows, and has fill(row, to) write each.
template <class Fill>
void fill_rows(const Step& step, Buffer& out, const RowSet& rows, const Fill& fill) {
  out.resize(rows);
  each_row(step, rows.size(), [&](int row, int) { fill(row, out.row(row)); });
}

// Writes vector(column) for a row's columns, and for up to a vector's worth after them.
template <class Vector>
void fill_columns(float* to, int width, const Vector& vector) {
  for (int column = 0; column < width; column += kLanes) store(to + column, vector(column));
}

}  // namespace STRETTO_NS
