// The tables that tables.py uploads for a step, and the activations that kernels write.
#pragma once

#include "common.cuh"

struct Row {
  int token, position, span;
  int parent;  // the row of the token before; -1 if that was computed earlier
  // Among the slots of all pages. A draft tree is in spare pages, whose numbers are negative.
  int place, window_place, place_before;
  int given;  // in `words`, or -1
  int coordinates[3];
  int first_seen, end_seen;  // given sights, or -1
};

struct Span {
  int start, end, is_tree;
  int pages, window_pages;  // in `words`
  float stress;
  int old_state, new_state;
  int stretched, second_segment;
  int steering, steering_width, given_width;
  int draw;  // in `words`, or -1
};

// Some rows of the step. With `repeats`, each comes that many times in a row.
struct Rows {
  const Row* all;
  const Span* spans;
  const int* words;  // whatever varies in size between steps that share a graph
  const int* origins;
  int repeats, count;

  int origin(int row) const { return origins[row / repeats]; }
  const Row& operator[](int row) const { return all[origin(row)]; }
  const Span& span(int row) const { return spans[(*this)[row].span]; }
  const float* floats(int offset) const { return reinterpret_cast<const float*>(words + offset); }
};

// Products read halves. A row is padded with zeros to whole tiles, and in a tile the eights are
// transposed: a lane needs 32 consecutive columns, and the four lanes of a row then read
// neighbours.
constexpr int kTileColumns = 128, kUnitColumns = 32;
constexpr float kHalfScale = 1.f / 16;  // some models' activations exceed what a half holds

constexpr int place_of_column(int column) {
  return (column & ~0x78) | (column >> 3 & 3) << 5 | (column >> 5 & 3) << 3;
}

struct Out {
  float* floats;
  Half* halves;  // null if no product reads it
  int width;

  void put(int row, int column, float value) const {
    floats[i64(row) * width + column] = value;
    if (!halves) return;
    halves[i64(row) * round_up(width, kTileColumns) + place_of_column(column)] =
        saturated(value * kHalfScale);
  }
};

struct In {
  const float* floats;
  int width;

  float at(int row, int column) const { return floats[i64(row) * width + column]; }
};

// A thread for each value of the output
template <class Formula>
struct Each {
  Formula formula;
  Out out;
  int rows;

  void run(int block) const {
    i64 row = thread_number(block);
    const int column = split_off(row, out.width);
    if (row < rows) out.put(row, column, formula.at(row, column));
  }
};
