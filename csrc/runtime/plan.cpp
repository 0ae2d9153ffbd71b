#include "runtime/plan.h"

#include "runtime/common.h"

namespace STRETTO_NS {

const Step& Plan::run(std::span<const Span> spans) {
  step_.spans = spans;
  step_.rows.clear();
  std::vector<RowSet::Pick> outputs;
  for (const Span& span : spans) {
    const int count = span.size();
    require(count > 0 && span.start >= 0, "a span needs tokens and a position");
    require(span.outputs >= 0 && span.outputs <= count, "a span has more outputs than tokens");
    for (int i = 0; i < count; i++) {
      if (i >= count - span.outputs) outputs.push_back({int(step_.rows.size()), 0, 1});
      step_.rows.push_back({&span, span.tokens[i], span.start + i});
    }
  }
  step_.all.select_all(int(step_.rows.size()));
  step_.outputs.select(step_.all, outputs);
  for (const OpPtr& op : ops_) op->run(step_);
  return step_;
}

}  // namespace STRETTO_NS
