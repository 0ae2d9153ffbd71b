// The best tokens of each row of logits, and the usual draw among them.
//
// Tokens are dealt out to piles. The k best all lie in the k piles with the best tops, and are no
// worse than the last of those tops. So only those piles are read twice, and few tokens are sorted.
#pragma once

#include "step.cuh"

constexpr int kPiles = kThreads, kMostCandidates = 128, kMostSorted = 2048;

struct Pile {
  u64 top;  // a `rank_key`, or 0 if it is empty
  float peak, total;
};

template <class Body>
void each_of_pile(int pile, int tokens, Body body) {
#pragma unroll 4
  for (int token = pile * kLanes + lane(); token < tokens; token += kPiles * kLanes) body(token);
}

// A warp for each row and pile
struct Survey {
  In logits;
  Pile* piles;

  void run(int block) const {
    const int number = block * kWarps + warp(), row = number / kPiles, pile = number % kPiles;
    u64 top = 0;
    float peak = kLowest, total = 0;
    each_of_pile(pile, logits.width, [&](int token) {
      const float logit = logits.at(row, token);
      top = max(top, rank_key(logit, token)), peak = fmaxf(peak, logit);
    });
    top = most_of(top), peak = most_of(peak);
    each_of_pile(pile, logits.width,
                 [&](int token) { total += expf(logits.at(row, token) - peak); });
    total = sum_of(total);
    if (lane() == 0) piles[number] = {top, peak, total};
  }
};

// The tokens that it bans follow it. sampling/whole_row.py is the definition of a draw.
struct Draw {
  u64 key;
  double top_p, min_p, temperature;
  int first_position, top_k, banned, unused;

  bool bans(int token) const {
    for (int i = 0; i < banned; i++) {
      if (reinterpret_cast<const int*>(this + 1)[i] == token) return true;
    }
    return false;
  }

  double noise(int position, int token) const {
    const u64 bits = split_mix(split_mix(key, position - first_position), token);
    return -log(-log((double(bits >> 12) + 0.5) * 0x1p-52));
  }

  static u64 split_mix(u64 state, u64 counter) {
    u64 bits = counter * 0x9E3779B97F4A7C15 + state;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }
};

// A block for each row. It writes log_total, the drawn token, `wanted` tokens and their logits.
struct Select {
  Rows rows;
  In logits;
  const Pile* piles;
  int* results;
  int wanted;

  static constexpr int kNotDrawn = -1, kTooMany = -2;  // the host then selects

  void run(int row) const {
    __shared__ int best[kMostCandidates];
    const int offset = rows.span(row).draw, own = threadIdx.x;
    const Draw* draw = offset < 0 ? nullptr : reinterpret_cast<const Draw*>(rows.words + offset);
    const int count = min(max(wanted, draw ? draw->top_k + draw->banned : 1), logits.width);
    int* result = results + row * (2 + 2 * wanted);

    const Pile pile = piles[row * kPiles + own];
    const float peak = block_most(pile.peak);
    const float total = block_sum(pile.total * expf(pile.peak - peak));
    const bool is_found = find_best(row, pile.top, count, best);
    const int drawn = is_found && draw ? choose(*draw, row, best, count) : kNotDrawn;
    if (own == 0) result[0] = __float_as_uint(peak + logf(total));
    if (own == 0) result[1] = is_found ? drawn : kTooMany;
    if (is_found && own < wanted) {
      result[2 + own] = best[own];
      result[2 + wanted + own] = __float_as_uint(logits.at(row, best[own]));
    }
  }

  bool find_best(int row, u64 top, int count, int* best) const {
    __shared__ u64 keys[kMostSorted], least;
    __shared__ int ranked[kMostCandidates], found;
    keys[threadIdx.x] = top;
    if (threadIdx.x == 0) least = 0, found = 0;
    if (threadIdx.x < count) ranked[threadIdx.x] = -1;
    __syncthreads();
    const int rank = count_above(keys, kPiles, top);
    if (top && rank < count) ranked[rank] = threadIdx.x;
    if (top && rank == count - 1) least = top;
    __syncthreads();
    for (int i = warp(); i < count && ranked[i] >= 0; i += kWarps) {
      each_of_pile(ranked[i], logits.width, [&](int token) {
        const u64 key = rank_key(logits.at(row, token), token);
        if (key < least) return;
        if (const int at = atomicAdd(&found, 1); at < kMostSorted) keys[at] = key;
      });
    }
    __syncthreads();
    if (found > kMostSorted) return false;
    for (int i = threadIdx.x; i < found; i += kThreads) {
      if (const int at = count_above(keys, found, keys[i]); at < count) best[at] = ~u32(keys[i]);
    }
    __syncthreads();
    return true;
  }

  // Only the first thread gets the result.
  int choose(const Draw& draw, int row, const int* best, int count) const {
    __shared__ double weights[kMostCandidates], scores[kMostCandidates];
    __shared__ int allowed[kMostCandidates], size;
    if (threadIdx.x == 0) {
      size = 0;
      for (int i = 0; i < count && size < draw.top_k; i++) {
        if (!draw.bans(best[i])) allowed[size++] = best[i];
      }
    }
    __syncthreads();
    if (size < 2) return size ? allowed[0] : kNotDrawn;
    if (const int own = threadIdx.x; own < size) {
      const double logit = double(logits.at(row, allowed[own])) - logits.at(row, allowed[0]);
      weights[own] = exp(logit);
      scores[own] = logit / draw.temperature + draw.noise(rows[row].position + 1, allowed[own]);
    }
    __syncthreads();
    if (threadIdx.x) return kNotDrawn;
    double total = 0, mass = 0;
    int chosen = 0;
    for (int i = 0; i < size; i++) total += weights[i];
    for (int i = 0; i < size && weights[i] >= draw.min_p; i++) {
      if (scores[i] > scores[chosen]) chosen = i;
      mass += weights[i];
      if (draw.top_p < 1 && mass >= draw.top_p * total) break;
    }
    return allowed[chosen];
  }
};
