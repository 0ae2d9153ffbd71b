// Chooses each token's experts, and groups the tokens by expert.
#include <cmath>

#include "ops/each_row.h"
#include "ops/ops.h"

namespace STRETTO_NS {
namespace {

class Route final : public Op {
 public:
  Route(BufferPtr x, BufferPtr logits, Routing routing, BufferPtr out)
      : x_(x), logits_(logits), out_(out), routing_(std::move(routing)), experts_(logits->width()) {
    const auto& [used, sigmoid, normalized, groups, used_groups, bias, scales] = routing_;
    require(x->width() == out->width() && int(scales.size()) == experts_ &&
                (bias.empty() || int(bias.size()) == experts_),
            "widths differ");
    require(groups > 0 && experts_ % groups == 0 && used_groups > 0 && used_groups <= groups &&
                used > 0 && used <= experts_ / groups * used_groups,
            "bad routing");
    routing_.bias.resize(round_up(experts_, kLanes));
  }

  void run(const Step& step) override {
    const RowSet& tokens = common_rows(*x_, *logits_);
    while (int(desks_.size()) < step.workers.size()) desks_.emplace_back(experts_);
    picks_.resize(size_t(tokens.size()) * routing_.used);
    each_row(step, tokens.size(), [&](int row, int thread) { choose(row, desks_[thread]); });
    rows_.select(tokens, picks_, experts_);
    out_->view(rows_, [&](int row) { return x_->row(rows_.pick(row).source); });
  }

 private:
  // A thread's working memory.
  struct alignas(kCacheLine) Desk {
    Values scores, ranks, group_ranks;
    Candidates best{};

    explicit Desk(int experts) : scores(experts + kLanes), ranks(scores), group_ranks(scores) {
      best.reserve(experts);
    }
    // Leaves the largest in `best`: fewer than asked for, if some are not numbers.
    void select(const float* values, int size, int count) {
      best.keep(0);
      select_candidates(values, size, count, best);
    }
  };

  void choose(int row, Desk& desk) {
    const float* logits = logits_->row(row);
    if (!routing_.sigmoid) desk.select(logits, experts_, 1);
    for (int i = 0; i < experts_; i += kLanes) {
      const Floats logit = load<Floats>(logits + i);
      const Floats score = routing_.sigmoid ? sigmoid(logit) : exp(logit - desk.best.log_total);
      store(&desk.scores[i], score);
      store(&desk.ranks[i], score + load<Floats>(&routing_.bias[i]));
    }
    if (routing_.used_groups < routing_.groups) drop_weak_groups(desk);

    desk.select(desk.ranks.data(), experts_, routing_.used);
    const std::vector<int>& chosen = desk.best.tokens;
    float total = 1e-20f;
    for (const int expert : chosen) total += desk.scores[expert];
    for (int i = 0; i < routing_.used; i++) {
      const bool found = i < int(chosen.size());
      const int expert = found ? chosen[i] : 0;
      const float weight = desk.scores[expert] / (routing_.normalized ? total : 1);
      picks_[size_t(row) * routing_.used + i] = {row, expert,
                                                 found ? weight * routing_.scales[expert] : NAN};
    }
  }

  void drop_weak_groups(Desk& desk) const {
    const int size = experts_ / routing_.groups;
    for (int group = 0; group < routing_.groups; group++) {
      desk.select(&desk.ranks[group * size], size, routing_.sigmoid ? 2 : 1);
      desk.group_ranks[group] = 0;
      for (const float rank : desk.best.logits) desk.group_ranks[group] += rank;
    }
    desk.select(desk.group_ranks.data(), routing_.groups, routing_.used_groups);
    for (int group = 0; group < routing_.groups; group++) {
      if (std::ranges::count(desk.best.tokens, group)) continue;
      std::fill_n(&desk.ranks[group * size], size, -kInfinity);
    }
  }

  BufferPtr x_, logits_, out_;
  Routing routing_;
  int experts_;
  std::vector<Desk> desks_;
  std::vector<RowSet::Pick> picks_;
  RowSet rows_;
};

}  // namespace

OpPtr route(BufferPtr x, BufferPtr logits, Routing routing, BufferPtr out) {
  return std::make_shared<Route>(x, logits, std::move(routing), out);
}

}  // namespace STRETTO_NS
