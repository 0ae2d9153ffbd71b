// Selects the likeliest tokens of a row of logits, so that Python seldom needs the whole row.
#pragma once

#include <cstddef>
#include <vector>

namespace STRETTO_NS {

struct Candidates {
  std::vector<int> tokens;  // best first; of equals, the lower id
  std::vector<float> logits;
  float log_total;  // log(sum(exp(logit))) over the whole row; not finite if the row is broken

  void reserve(size_t count) { tokens.reserve(count), logits.reserve(count); }
  void keep(size_t count) {
    if (count < tokens.size()) tokens.resize(count), logits.resize(count);
  }
};

// `out` comes with room for `count` candidates, so that this allocates nothing.
void select_candidates(const float* logits, int vocabulary, int count, Candidates& out);

}  // namespace STRETTO_NS
