#include "sampling/draw.h"

#include <algorithm>
#include <cmath>

namespace STRETTO_NS {
namespace {

uint64_t split_mix(uint64_t state, uint64_t counter) {
  uint64_t bits = counter * 0x9E3779B97F4A7C15 + state;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

double gumbel(uint64_t stream, int token) {
  return -std::log(-std::log((double(split_mix(stream, token) >> 12) + 0.5) * 0x1p-52));
}

}  // namespace

int Draw::choose(const Candidates& candidates, int position) const {
  struct {
    int token;
    double logit, weight;
  } allowed[kMostDrawCandidates];
  int count = 0;
  double best = 0, total = 0;
  for (size_t i = 0; i < candidates.tokens.size() && count < top_k; i++) {
    if (std::ranges::count(banned, candidates.tokens[i])) continue;
    if (count == 0) best = candidates.logits[i];
    const double logit = candidates.logits[i] - best;
    allowed[count] = {candidates.tokens[i], logit, std::exp(logit)};
    total += allowed[count++].weight;
  }

  const uint64_t stream = split_mix(key, position - first_position);
  int chosen = count ? allowed[0].token : -1;
  double mass = 0, highest = -INFINITY;
  for (int i = 0; i < count && count > 1 && allowed[i].weight >= min_p; i++) {
    const double score = allowed[i].logit / temperature + gumbel(stream, allowed[i].token);
    if (score > highest) highest = score, chosen = allowed[i].token;
    mass += allowed[i].weight;
    if (top_p < 1 && mass >= top_p * total) break;
  }
  return chosen;
}

}  // namespace STRETTO_NS
