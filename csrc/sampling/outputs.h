// What a step returns for each row of logits.
#pragma once

#include "runtime/buffer.h"
#include "runtime/plan.h"

namespace STRETTO_NS {

struct Output {
  Candidates best{};
  int drawn = -1;
};

std::vector<Output> select_outputs(const Step& step, const Buffer& logits, int candidates);

}  // namespace STRETTO_NS
