// The ops that a plan is made of. backends/ops.py says what each computes.
#pragma once

#include <tuple>

#include "attention/cache.h"
#include "matrix/matrix.h"
#include "runtime/plan.h"
#include "runtime/states.h"

namespace STRETTO_NS {

using Values = std::vector<float>;  // empty, where they are optional and absent

// project.cpp
struct Projection {
  MatrixPtr matrix;
  Values bias, gate_bias;
  float scale;
  Activation activation;
  BufferPtr residual;  // or null
  BufferPtr out;
};
// Several products of one input, in one pass over their weights.
OpPtr project(BufferPtr x, std::vector<Projection> projections);

// attend.cpp. `store` is the op that writes the layer, or null if another plan has done so.
struct Sight {
  int window;
  bool causal;
  int first;
  bool has_sights;
  int end;  // if not 0, every query sees the positions up to this
};
OpPtr attend(BufferPtr queries, OpPtr store, std::shared_ptr<PageCache> cache, int layer,
             Sight sight, float scale, Values sinks, BufferPtr out);

// store.cpp
OpPtr store_rows(BufferPtr keys, BufferPtr values, std::shared_ptr<PageCache> cache, int layer,
                 bool expires);
OpPtr previous(BufferPtr x, std::shared_ptr<PageCache> cache, int layer, BufferPtr out);

// recurrent.cpp. `part` is where the op's floats lie in a state.
inline constexpr int kMostTaps = 8;
size_t convolution_floats(int channels, int taps);
size_t delta_rule_floats(int heads, int key_size, int value_size);
OpPtr convolve(BufferPtr x, Values taps, std::shared_ptr<StateCache> states, size_t part,
               BufferPtr out);
OpPtr delta_rule(BufferPtr qkv, BufferPtr decays, BufferPtr strengths, int key_size,
                 std::vector<int> key_head_of, Values rates, std::shared_ptr<StateCache> states,
                 size_t part, BufferPtr out);

// rowwise.cpp
enum class Lookup { kToken, kNearestToken, kPosition, kSegment };
OpPtr embed(MatrixPtr table, Lookup by, BufferPtr out);
OpPtr given(BufferPtr out);
OpPtr inject(BufferPtr x, int part);  // in place
OpPtr normalize(BufferPtr x, int size, float epsilon, bool centered, Values weight, Values bias,
                BufferPtr out);
OpPtr activate_rows(BufferPtr x, Activation activation, BufferPtr factor, BufferPtr out);
OpPtr add(BufferPtr x, BufferPtr y, BufferPtr out);
OpPtr scale(BufferPtr x, float factor, BufferPtr out);
OpPtr clamp(BufferPtr x, float least, float most, BufferPtr out);
using ColumnRun = std::tuple<int, int, int>;  // which input, its first column, how many
OpPtr columns(std::vector<BufferPtr> inputs, std::vector<ColumnRun> runs, BufferPtr out);
OpPtr steer(BufferPtr x, int block);  // in place

// rotate.cpp. Each row of `angles` has a head's worth of cosines, then one of signed sines.
OpPtr rotary_angles(Values frequencies, Values stretched, std::vector<int> axes, bool adjacent,
                    float magnitude, float growth, int growth_period, BufferPtr out);
OpPtr rotate(BufferPtr x, BufferPtr angles, int pairs, bool adjacent, BufferPtr out);

// select.cpp. All but the last three make `out` a view of `x`.
OpPtr output_rows(BufferPtr x, BufferPtr out);
OpPtr predicting_rows(BufferPtr x, BufferPtr out);
OpPtr rows_by_origin(BufferPtr x, bool given, BufferPtr out);
OpPtr adapted_rows(BufferPtr x, int adapter, BufferPtr out);
OpPtr split_heads(BufferPtr x, BufferPtr out);
OpPtr join_heads(BufferPtr x, BufferPtr out);
OpPtr combine(BufferPtr x, BufferPtr residual, BufferPtr out);
OpPtr watch(BufferPtr x, BufferPtr out);  // copies the output rows of watched spans

// route.cpp. It makes `out` a view of `x`.
struct Routing {
  int used;
  bool sigmoid, normalized;
  int groups, used_groups;
  Values bias, scales;
};
OpPtr route(BufferPtr x, BufferPtr logits, Routing routing, BufferPtr out);

}  // namespace STRETTO_NS
