#include "runtime/plan.h"

#include <algorithm>

#include "runtime/common.h"

namespace STRETTO_NS {

std::vector<int> Step::path(int row) const {
  std::vector<int> found;
  for (; row >= 0; row = rows[row].parent) found.push_back(row);
  std::ranges::reverse(found);
  return found;
}

const Step& Plan::run(std::vector<Span> spans) {
  is_complete_ = false;
  step_.spans = spans_ = std::move(spans);
  step_.has_drafts = std::ranges::any_of(spans_, &Span::drafted);
  step_.has_branches = std::ranges::any_of(spans_, &Span::fork);
  step_.has_given = false;
  step_.rows.clear();
  std::vector<RowSet::Pick> outputs;
  for (const Span& span : spans_) {
    const int count = span.size();
    require(count > 0 && span.start >= 0, "a span needs tokens and a position");
    require(span.outputs >= 0 && span.outputs <= count, "a span has more outputs than tokens");
    const float* values = span.given.values;
    for (int i = 0; i < count; i++) {
      if (i >= count - span.outputs) outputs.push_back({int(step_.rows.size()), 0, 1});
      const int back = i ? 1 : span.fork, parent = back ? int(step_.rows.size()) - back : -1;
      Row row{&span, span.tokens[i], span.start + i, parent, nullptr};
      if (values && row.token == kGiven) {
        row.token = 0, row.given = values, values += span.given.width;
        step_.has_given = true;
      }
      step_.rows.push_back(row);
    }
  }
  step_.all.select_all(int(step_.rows.size()));
  step_.outputs.select(step_.all, outputs);
  for (const OpPtr& op : ops_) op->run(step_);
  is_complete_ = true;
  return step_;
}

void Plan::accept(int row) {
  require(is_complete_ && row >= 0 && row < int(step_.rows.size()) && step_.rows[row].span->drafted,
          "that row is not of a draft");
  const std::vector<int> path = step_.path(row);
  for (const OpPtr& op : ops_) op->accept(step_, path);
}

}  // namespace STRETTO_NS
