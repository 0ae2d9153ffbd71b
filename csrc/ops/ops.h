// The ops that a plan is made of. backends/ops.py says what each computes.
#pragma once

#include "attention/cache.h"
#include "matrix/matrix.h"
#include "runtime/plan.h"

namespace STRETTO_NS {

struct Projection {
  MatrixPtr matrix;
  std::vector<float> bias;  // or empty
  BufferPtr residual;       // or null
  BufferPtr out;
};

// Several products of one input, in one pass over their weights.
OpPtr project(BufferPtr x, std::vector<Projection> projections);
OpPtr attend(BufferPtr queries, BufferPtr keys, BufferPtr values, std::shared_ptr<PageCache> cache,
             int layer, float scale, BufferPtr out);

OpPtr embed(MatrixPtr table, BufferPtr out);
OpPtr rms_norm(BufferPtr x, std::vector<float> weight, float epsilon, BufferPtr out);
OpPtr swiglu(BufferPtr gate, BufferPtr up, BufferPtr out);
OpPtr output_rows(BufferPtr x, BufferPtr out);
// Per row, a head's worth of cosines and then one of signed sines, for `rotate`.
OpPtr rotary_angles(std::vector<float> frequencies, float magnitude, BufferPtr out);
OpPtr rotate(BufferPtr x, BufferPtr angles, BufferPtr out);

}  // namespace STRETTO_NS
