// RoPE. The angles are worked out once a step, and whoever reads a row turns it on the way.
#pragma once

#include "step.cuh"

// A row is each pair's cosine and sine, and then the factor of the dimensions that do not turn.
struct Angles {
  Rows rows;
  const float *frequencies, *stretched;
  const int* axes;
  int pairs, growth_period;
  float magnitude, growth;

  float at(int row, int column) const {
    const int* coordinates = rows[row].coordinates;
    const float factor = 1 + growth * log1pf(abs(coordinates[0]) / growth_period);
    if (column == 2 * pairs) return factor;
    const int pair = column / 2;
    const float frequency = (rows.span(row).stretched ? stretched : frequencies)[pair];
    const float angle = coordinates[axes[pair]] * frequency;
    return (column % 2 ? sinf(angle) : cosf(angle)) * magnitude * factor;
  }
};

struct Turned {
  Rows rows;
  In x;
  const float* angles;                         // null leaves x as it is
  int head_size, skipped, pairs, is_adjacent;  // a head's first dimensions may be skipped

  float at(int row, int column) const {
    const float own = x.at(row, column);
    if (!angles) return own;
    const float* table = angles + i64(rows.origin(row)) * (2 * pairs + 1);
    const int dimension = column % head_size - skipped;
    if (dimension < 0 || dimension >= 2 * pairs) return own * table[2 * pairs];
    const int pair = is_adjacent ? dimension / 2 : dimension % pairs;
    const int sign = (is_adjacent ? dimension % 2 : dimension / pairs) ? 1 : -1;
    const float other = x.at(row, column - sign * (is_adjacent ? 1 : pairs));
    return own * table[2 * pair] + sign * other * table[2 * pair + 1];
  }
};
