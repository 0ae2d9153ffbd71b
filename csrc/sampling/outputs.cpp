#include "sampling/outputs.h"

namespace STRETTO_NS {

std::vector<Output> select_outputs(const Step& step, const Buffer& logits, int candidates) {
  require(candidates >= 0, "the number of candidates is negative");
  const auto needed = [&](int row) {
    const std::optional<Draw>& draw = step.origin(logits.row_set(), row).span->draw;
    return std::max(candidates, draw ? draw->candidates_needed() : 1);
  };
  for (const Span& span : step.spans) {
    require(!span.draw || (span.draw->top_k > 0 && span.draw->top_k <= kMostDrawCandidates),
            "top_k is out of range");
  }
  std::vector<Output> outputs(logits.rows());
  for (int row = 0; row < logits.rows(); row++) outputs[row].best.reserve(needed(row));

  step.workers.run(logits.rows(), [&](int row, int) {
    auto& [best, drawn] = outputs[row];
    const Row& origin = step.origin(logits.row_set(), row);
    select_candidates(logits.row(row), logits.width(), needed(row), best);
    if (origin.span->draw) drawn = origin.span->draw->choose(best, origin.position + 1);
    best.keep(candidates);
  });
  return outputs;
}

}  // namespace STRETTO_NS
