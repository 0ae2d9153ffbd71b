// The usual sampler chain, over the best few tokens. sampling/whole_row.py is its definition.
#pragma once

#include <cstdint>

#include "sampling/candidates.h"

namespace STRETTO_NS {

struct Draw {
  uint64_t key;        // of the noise
  int first_position;  // of the reply
  int top_k;
  double top_p, min_p, temperature;
  std::vector<int> banned;

  int candidates_needed() const { return top_k + int(banned.size()); }
  // The token for that position, or -1 if no candidate is allowed. Allocates nothing.
  int choose(const Candidates& candidates, int position) const;
};

inline constexpr int kMostDrawCandidates = 512;

}  // namespace STRETTO_NS
