#include "runtime/plan.h"

#include "runtime/common.h"

namespace STRETTO_NS {

void Plan::run(const std::vector<Span>& spans) {
  Step step{*workers_, scratch_, spans, {}, {}};
  for (const Span& span : spans) {
    const int count = int(span.tokens.size());
    require(count > 0 && span.start >= 0, "a span needs tokens and a position");
    require(span.outputs >= 0 && span.outputs <= count, "a span has more outputs than tokens");
    for (int i = 0; i < count; i++) {
      if (i >= count - span.outputs) step.output_rows.push_back(int(step.rows.size()));
      step.rows.push_back({&span, span.tokens[i], span.start + i});
    }
  }
  for (const OpPtr& op : ops_) op->run(step);
}

}  // namespace STRETTO_NS
