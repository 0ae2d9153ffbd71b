// Matrix products on tensor cores. Weights are decoded in registers, so eight tokens cost as much
// arithmetic as one.
#pragma once

#include "activation.cuh"
#include "matrix.cuh"

constexpr int kTileTokens = 8;

// What becomes of a sum: a bias, a scale, an activation or a gate, and a residual
struct Finish {
  const float *bias, *gate_bias, *residual;
  float scale, gate_scale;
  int is_gated;
  Activation activation;

  float of(int width, int group, int row, int column, float sum, float gate) const {
    const auto linear = [&](float sum, const float* bias, float scale) {
      return (sum / kHalfScale + (bias ? bias[group * width + column] : 0)) * scale;
    };
    const float own = linear(sum, bias, scale);
    const float result = is_gated ? activate(activation, linear(gate, gate_bias, gate_scale), own)
                                  : activate(activation, own, 1);
    return residual ? residual[i64(row) * width + column] + result : result;
  }
};

// After cuBLAS
struct FinishSums {
  Finish finish;
  In sums, gates;

  float at(int row, int column) const {
    const float gate = finish.is_gated ? gates.at(row, column) : 0;
    return finish.of(sums.width, 0, row, column, sums.at(row, column), gate);
  }
};

// The tokens that one block multiplies, all of one group
struct Run {
  int group, first, count;
};

struct Part {
  Matrix weights, gate;
  Finish finish;
  Out out;
  int blocks;
};

// Several matrices times one input. A warp takes one or two strips, or a strip and that of its
// gate. `splits` warps share the strips' columns, and their sums are added in a fixed order.
template <int kTiles, int kStrips, bool kIsGated, class... Layouts>
struct Product {
  const Half* x;
  const Run* runs;   // these two are null if there is one group
  const int* order;  // of the tokens, by group
  int tokens, splits, blocks_per_run;
  Part parts[sizeof...(Layouts)];

  static constexpr int kTokens = kTiles * kTileTokens;
  static constexpr int kRowStrips = kIsGated ? 1 : kStrips;
  using Sums = float[kTiles][kStrips][4];

  void run(int block) const {
    int own = split_off(block, blocks_per_run), part = 0;
    const int first = block * kTokens;
    const Run run = runs ? runs[block] : Run{0, first, min(kTokens, tokens - first)};
    if (run.count == 0) return;
    const auto is_own = [&] {
      if (own < parts[part].blocks) return true;
      own -= parts[part++].blocks;
      return false;
    };
    (void)((is_own() && (multiply<Layouts>(parts[part], own, run), true)) || ...);
  }

  int token_of(Run run, int index) const {
    return order ? order[run.first + index] : run.first + index;
  }
  int first_row(int block, int team) const {
    return (block * (kWarps / splits) + team) * kRowStrips * kStripRows;
  }

  template <class Layout>
  __forceinline__ void multiply(const Part& part, int block, Run run) const {
    const int tiles = part.weights.tiles(), first = first_row(block, warp() / splits);
    const int slot = part.weights.slots ? part.weights.slots[run.group] : run.group;
    if (slot < 0) return;
    // What lies past the end is the last token or row again, and is dropped in `finish`.
    const Eight* inputs[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; t++) {
      const i64 token = token_of(run, min(t * kTileTokens + eighth(), run.count - 1));
      inputs[t] = reinterpret_cast<const Eight*>(x + token * tiles * kTileColumns) + quarter();
    }
    struct Units {
      typename Layout::Unit of[kStrips][2];
    };
    const auto load = [&](int tile) {
      Units units;
#pragma unroll
      for (int i = 0; i < 2 * kStrips; i++) {
        const int row = min(first + i % (2 * kRowStrips) * 8 + eighth(), part.weights.rows - 1);
        const UnitPlace at{slot, row, tile * kTileUnits + quarter()};
        units.of[i / 2][i % 2] = Layout::load(kIsGated && i >= 2 ? part.gate : part.weights, at);
      }
      return units;
    };

    Sums sums = {};
    Units next = load(min(warp() % splits, tiles - 1));
    for (int tile = warp() % splits; tile < tiles; tile += splits) {
      const Units units = next;
      if (tile + splits < tiles) next = load(tile + splits);
#pragma unroll
      for (int which = 0; which < 4; which++) {
        Eight weights[2 * kStrips];
#pragma unroll
        for (int i = 0; i < 2 * kStrips; i++) weights[i] = units.of[i / 2][i % 2].eight(which);
#pragma unroll
        for (int t = 0; t < kTiles; t++) {
          const Eight input = inputs[t][(tile * 4 + which) * 4];
#pragma unroll
          for (int s = 0; s < kStrips; s++) {
            accumulate(sums[t][s], weights[2 * s], weights[2 * s + 1], input);
          }
        }
      }
    }
    finish(part, block, run, sums);
  }

  __forceinline__ void finish(const Part& part, int block, Run run, const Sums& sums) const {
    __shared__ float partial[kWarps][kTileTokens][kStrips * kStripRows + 4];
    constexpr int kRows = kRowStrips * kStripRows;
#pragma unroll
    for (int t = 0; t < kTiles; t++) {
#pragma unroll
      for (int i = 0; i < 4 * kStrips; i++) {
        partial[warp()][2 * quarter() + i % 2][i / 2 * 8 + eighth()] = sums[t][i / 4][i % 4];
      }
      __syncthreads();
      for (int index = threadIdx.x; index < kWarps / splits * kTileTokens * kRows;
           index += kThreads) {
        int team = index;
        const int row = split_off(team, kRows), token = split_off(team, kTileTokens);
        const int column = first_row(block, team) + row;
        if (t * kTileTokens + token >= run.count || column >= part.weights.rows) continue;
        float sum = 0, gate = 0;
        for (int from = team * splits; from < (team + 1) * splits; from++) {
          sum += partial[from][token][row];
          if constexpr (kIsGated) gate += partial[from][token][kStripRows + row];
        }
        const int to = token_of(run, t * kTileTokens + token);
        part.out.put(to, column, part.finish.of(part.out.width, run.group, to, column, sum, gate));
      }
      __syncthreads();
    }
  }
};
