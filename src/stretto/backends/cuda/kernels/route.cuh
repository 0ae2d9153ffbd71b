// Chooses experts and sorts rows into groups, without the host.
#pragma once

#include "product.cuh"

// A block for each token
template <int kExperts>
struct Route {
  const float *logits, *scales, *bias;
  int* chosen;
  float* weights;
  int used, is_sigmoid, is_normalized, groups, used_groups;

  void run(int token) const {
    __shared__ float scores[kExperts], ranks[kExperts];
    __shared__ u64 keys[kExperts];
    __shared__ int best[kExperts];
    const float* own = logits + i64(token) * kExperts;
    const auto each = [](int count, auto body) {
      for (int i = threadIdx.x; i < count; i += kThreads) body(i);
    };

    float peak = kLowest, total = 0;
    each(kExperts, [&](int i) { peak = fmaxf(peak, own[i]); });
    peak = block_most(peak);
    each(kExperts, [&](int i) { total += expf(own[i] - peak); });
    total = block_sum(total);
    each(kExperts, [&](int i) {
      scores[i] = is_sigmoid ? sigmoid(own[i]) : expf(own[i] - peak) / total;
      ranks[i] = scores[i] + (bias ? bias[i] : 0);
    });
    __syncthreads();

    if (groups > 1) {
      const int size = kExperts / groups;
      each(groups, [&](int i) { keys[i] = rank_key(merit(ranks + i * size, size), i); });
      __syncthreads();
      each(kExperts, [&](int i) {
        if (count_above(keys, groups, keys[i / size]) >= used_groups) ranks[i] = kLowest;
      });
      __syncthreads();
    }
    each(kExperts, [&](int i) { keys[i] = rank_key(ranks[i], i); });
    __syncthreads();
    each(kExperts, [&](int i) { best[count_above(keys, kExperts, keys[i])] = i; });
    __syncthreads();

    each(used, [&](int i) {
      float sum = 1e-20f;
      for (int other = 0; other < used; other++) sum += scores[best[other]];
      chosen[token * used + i] = best[i];
      weights[token * used + i] = scores[best[i]] / (is_normalized ? sum : 1) * scales[best[i]];
    });
  }

  float merit(const float* ranks, int count) const {
    float first = kLowest, second = kLowest;
    for (int i = 0; i < count; i++) {
      second = fmaxf(second, fminf(first, ranks[i])), first = fmaxf(first, ranks[i]);
    }
    return is_sigmoid && count > 1 ? first + second : first;
  }
};

// One block. The order within a group is left to chance, and changes no token's sums.
template <int kGroups>
struct Sort {
  const int* chosen;  // each row's group; if null, they take turns
  int* order;
  Run* runs;
  int rows, run_tokens, most_runs;

  void run(int) const {
    __shared__ int counts[kGroups], filled[kGroups];
    const auto group_of = [&](int row) { return chosen ? chosen[row] : row % kGroups; };
    for (int i = threadIdx.x; i < kGroups; i += kThreads) counts[i] = 0;
    for (int i = threadIdx.x; i < most_runs; i += kThreads) runs[i] = {};
    __syncthreads();
    for (int row = threadIdx.x; row < rows; row += kThreads) atomicAdd(&counts[group_of(row)], 1);
    __syncthreads();
    for (int group = threadIdx.x; group < kGroups; group += kThreads) {
      int first = 0, run = 0;
      for (int i = 0; i < group; i++) first += counts[i], run += divide_up(counts[i], run_tokens);
      filled[group] = first;
      for (int done = 0; done < counts[group]; done += run_tokens) {
        runs[run++] = {group, first + done, min(run_tokens, counts[group] - done)};
      }
    }
    __syncthreads();
    for (int row = threadIdx.x; row < rows; row += kThreads) {
      order[atomicAdd(&filled[group_of(row)], 1)] = row;
    }
  }
};
