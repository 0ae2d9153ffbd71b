// The two ops of Gated DeltaNet that carry state from token to token.
#include <array>
#include <cmath>

#include "ops/each_row.h"
#include "ops/ops.h"

namespace STRETTO_NS {
namespace {

constexpr int kChannelsPerTask = 512;

// The columns of a head's state are independent, so a task takes a strip of them through all of a
// span's tokens, and the strip stays in the first-level cache.
constexpr int kStateVectors = 2, kStateColumns = kStateVectors * kLanes;
using StateRow = Floats[kStateVectors];

void check(const Step& step, const StateCache& states, const Buffer& x) {
  require(&x.row_set() == &step.all, "the rows are not those of the step");
  for (const Span& span : step.spans) states.check(span);
}

// If so, the step has already left its state.
bool is_whole_trunk(const Step& step, std::span<const int> path) {
  const Row& last = step.rows[path.back()];
  return !last.span->fork && last.position == last.span->end() - 1;
}

class DeltaRule final : public Op {
 public:
  DeltaRule(BufferPtr qkv, BufferPtr decays, BufferPtr strengths, int key_size,
            std::vector<int> key_head_of, Values rates, std::shared_ptr<StateCache> states,
            size_t part, BufferPtr out)
      : qkv_(qkv),
        decays_(decays),
        strengths_(strengths),
        out_(out),
        states_(states),
        kept_(qkv->width()),
        key_head_of_(std::move(key_head_of)),
        rates_(std::move(rates)),
        heads_(decays->width()),
        key_size_(key_size),
        value_size_(out->width() / heads_),
        key_width_((qkv->width() - out->width()) / 2),
        strips_(divide_up(value_size_, kStateColumns)) {
    require(key_size > 0 && strengths->width() == heads_ && int(rates_.size()) == heads_ &&
                int(key_head_of_.size()) == heads_ && heads_ * value_size_ == out->width(),
            "widths differ");
    for (const int head : key_head_of_) {
      require(head >= 0 && head < key_width_ / key_size, "no such key head");
    }
    offset_ = states->checked_part(part, delta_rule_floats(heads_, key_size, value_size_));
    zeros_.resize(size_t(key_size) * kStateColumns);
  }

  void run(const Step& step) override {
    check(step, *states_, *qkv_);
    common_rows(*qkv_, *decays_), common_rows(*qkv_, *strengths_);
    out_->resize(step.all);
    auto* gates =
        reinterpret_cast<Gates*>(step.scratch.reserve(sizeof(Gates) * heads_ * step.rows.size()));
    each_row(step, step.all.size(), [&](int row, int) {
      for (int head = 0; head < heads_; head++) gates[row * heads_ + head] = gates_of(row, head);
    });
    if (step.has_drafts) {
      kept_.copy_from(*qkv_);
      kept_gates_.assign(gates, gates + heads_ * step.rows.size());
    }
    if (step.has_branches) step.branch_scratch.reserve(step.workers.size() * strip_bytes());

    std::vector<std::vector<int>> paths;
    int end = 0;
    for (const Span& span : step.spans) paths.push_back(step.path((end += span.size()) - 1));
    const int tasks = heads_ * strips_;
    step.workers.run(int(paths.size()) * tasks, [&](int task, int thread) {
      const Span& span = step.spans[task / tasks];
      std::byte* own = span.fork ? step.branch_scratch.data() + thread * strip_bytes() : nullptr;
      advance(step, paths[task / tasks], span.size(), task % tasks, *qkv_, gates,
              reinterpret_cast<float*>(own));
    });
  }

  void accept(const Step& step, std::span<const int> path) override {
    if (is_whole_trunk(step, path)) return;
    const auto* gates = kept_gates_.data();
    step.workers.run(heads_ * strips_,
                     [&](int strip, int) { advance(step, path, 0, strip, kept_, gates, nullptr); });
  }

 private:
  // The lengths of the query and the key are divided out of the results, not out of them.
  struct Gates {
    float decay, strength, query_factor, key_factor;
  };

  size_t strip_bytes() const { return key_size_ * sizeof(StateRow); }

  const float* query(const Buffer& qkv, int row, int head) const {
    return qkv.row(row) + key_head_of_[head] * key_size_;
  }

  Gates gates_of(int row, int head) const {
    const auto inverse_length = [&](const float* x) {
      return 1 / std::sqrt(sum_of_squares(x, key_size_) + 1e-6f);
    };
    return {exp(softplus(splat(decays_->row(row)[head])) * rates_[head])[0],
            sigmoid(splat(strengths_->row(row)[head]))[0],
            inverse_length(query(*qkv_, row, head)) / std::sqrt(float(key_size_)),
            inverse_length(query(*qkv_, row, head) + key_width_)};
  }

  // One pass over the strip a token: it decays and updates the state, reads it with the query, and
  // reads it with the next token's key. The first token's key has a pass of its own, in that order.
  // The path's last `outputs` rows are written out. The state goes to `aside`, if that is given.
  [[gnu::flatten]] void advance(const Step& step, std::span<const int> path, int outputs, int strip,
                                const Buffer& qkv, const Gates* gates, float* aside) const {
    const Span& span = *step.rows[path[0]].span;
    const int head = strip / strips_, column = strip % strips_ * kStateColumns, size = key_size_;
    const size_t offset = offset_ + size_t(strip) * size * kStateColumns;
    const float* before = states_->before(span, offset);
    const float* from = before ? before : zeros_.data();
    float* const to = aside ? aside : states_->after(span, offset);

    StateRow recalled{};
    const float* first_key = query(qkv, path[0], head) + key_width_;
    for (int i = 0; i < size; i++) {
      unroll<kStateVectors>([&](auto v) {
        const int at = i * kStateColumns + v * kLanes;
        __builtin_prefetch(to + at, 1);
        recalled[v] = fma(load<Floats>(from + at), splat(first_key[i]), recalled[v]);
      });
    }
    const int last = int(path.size()) - 1;
    for (int index = 0; index <= last; index++, from = to) {
      const int row = path[index];
      const Gates gate = gates[row * heads_ + head];
      const float *q = query(qkv, row, head), *k = q + key_width_;
      const float* next_k = query(qkv, path[std::min(index + 1, last)], head) + key_width_;
      const int first_value = head * value_size_ + column;
      const int columns = std::min(kStateColumns, value_size_ - column);
      if (outputs) prefetch_row(path[std::min(index + 2, last)], head, first_value);

      StateRow change, read{};
      unroll<kStateVectors>([&](auto v) {
        const float* values = qkv.row(row) + 2 * key_width_ + first_value + v * kLanes;
        const Floats value = load_first(values, columns - v * kLanes);
        change[v] = (value - recalled[v] * (gate.decay * gate.key_factor)) *
                    (gate.strength * gate.key_factor);
        recalled[v] = Floats{};
      });
      const float* upcoming = from + size * kStateColumns;  // the next task's strip
      for (size_t i = 0; i < size_t(size); i++) {
        unroll<kStateVectors>([&](auto v) {
          const size_t at = i * kStateColumns + v * kLanes;
          if (v * sizeof(Floats) % kCacheLine == 0 && index == 0) __builtin_prefetch(upcoming + at);
          const Floats state = fma(change[v], splat(k[i]), load<Floats>(from + at) * gate.decay);
          store(to + at, state);
          read[v] = fma(state, splat(q[i]), read[v]);
          recalled[v] = fma(state, splat(next_k[i]), recalled[v]);
        });
      }
      if (index <= last - outputs) continue;
      float results[kStateColumns];
      unroll<kStateVectors>(
          [&](auto v) { store(results + v * kLanes, read[v] * gate.query_factor); });
      std::copy_n(results, columns, out_->row(row) + first_value);
    }
  }

  void prefetch_row(int row, int head, int first_value) const {
    for (int i = 0; i < key_size_; i += kCacheLine / sizeof(float)) {
      __builtin_prefetch(query(*qkv_, row, head) + i);
      __builtin_prefetch(query(*qkv_, row, head) + key_width_ + i);
    }
    __builtin_prefetch(qkv_->row(row) + 2 * key_width_ + first_value);
    __builtin_prefetch(out_->row(row) + first_value, 1);
  }

  BufferPtr qkv_, decays_, strengths_, out_;
  std::shared_ptr<StateCache> states_;
  Buffer kept_;  // qkv, in a step with drafts
  std::vector<Gates> kept_gates_;
  std::vector<int> key_head_of_;
  Values rates_, zeros_;
  int heads_, key_size_, value_size_, key_width_, strips_;
  size_t offset_;
};

class Convolve final : public Op {
 public:
  Convolve(BufferPtr x, const Values& taps, std::shared_ptr<StateCache> states, size_t part,
           BufferPtr out)
      : x_(x),
        out_(out),
        states_(states),
        kept_(x->width()),
        width_(x->width()),
        count_(int(taps.size() / width_)),
        stride_(round_up(width_, kLanes)),
        weights_(count_ * stride_),
        zeros_(stride_) {
    require(
        width_ == out->width() && taps.size() % width_ == 0 && count_ > 0 && count_ <= kMostTaps,
        "the convolution does not fit its input");
    offset_ = states->checked_part(part, convolution_floats(width_, count_));
    for (size_t i = 0; i < taps.size(); i++) weights_[i % count_ * stride_ + i / count_] = taps[i];
  }

  void run(const Step& step) override {
    check(step, *states_, *x_);
    out_->resize(step.all);
    if (step.has_drafts) kept_.copy_from(*x_);
    const int rows = step.all.size(),
              parts = rows < kRowsPerTask ? divide_up(width_, kChannelsPerTask) : 1;
    const int channels = parts > 1 ? kChannelsPerTask : width_;
    step.workers.run(rows * parts, [&](int task, int) {
      const int row = task / parts, first = task % parts * channels, count = count_;
      const int columns = std::min(channels, width_ - first);
      const Inputs inputs = inputs_of(step, *x_, row, first);
      const float* weight = &weights_[first];
      fill_columns(out_->row(row) + first, columns, [=, stride = stride_](int i) {
        Floats sum{};
        for (int tap = 0; tap < count; tap++) {
          sum = fma(load<Floats>(inputs[tap] + i), load<Floats>(weight + tap * stride + i), sum);
        }
        return silu(sum);
      });
      if (is_whole_trunk(step, {&row, 1}))
        leave_state(*step.rows[row].span, inputs, first, columns);
    });
  }

  void accept(const Step& step, std::span<const int> path) override {
    if (is_whole_trunk(step, path)) return;
    leave_state(*step.rows[path[0]].span, inputs_of(step, kept_, path.back(), 0), 0, width_);
  }

 private:
  using Inputs = std::array<const float*, kMostTaps>;

  // Back along the row's path, and then from the state in which its sequence began the step.
  Inputs inputs_of(const Step& step, const Buffer& x, int row, int column) const {
    Inputs inputs{};
    const Span* span = nullptr;
    int tap = count_ - 1;
    for (; tap >= 0 && row >= 0; tap--, row = step.rows[row].parent) {
      inputs[tap] = x.row(row) + column, span = step.rows[row].span;
    }
    for (int stored = count_ - 2; tap >= 0; tap--, stored--) {
      const float* before = states_->before(*span, offset_);
      inputs[tap] = (before ? before + stored * stride_ : zeros_.data()) + column;
    }
    return inputs;
  }

  void leave_state(const Span& span, const Inputs& inputs, int column, int columns) const {
    for (int tap = 1; tap < count_; tap++) {
      std::copy_n(inputs[tap], columns,
                  states_->after(span, offset_) + (tap - 1) * stride_ + column);
    }
  }

  BufferPtr x_, out_;
  std::shared_ptr<StateCache> states_;
  Buffer kept_;  // x, in a step with drafts
  int width_, count_;
  size_t stride_, offset_;
  Values weights_, zeros_;
};

}  // namespace

// The last inputs: one row fewer than there are taps.
size_t convolution_floats(int channels, int taps) {
  return (taps - 1) * round_up<size_t>(channels, kLanes);
}

size_t delta_rule_floats(int heads, int key_size, int value_size) {
  return size_t(heads) * key_size * round_up(value_size, kStateColumns);
}

OpPtr convolve(BufferPtr x, Values taps, std::shared_ptr<StateCache> states, size_t part,
               BufferPtr out) {
  return std::make_shared<Convolve>(x, taps, states, part, out);
}

OpPtr delta_rule(BufferPtr qkv, BufferPtr decays, BufferPtr strengths, int key_size,
                 std::vector<int> key_head_of, Values rates, std::shared_ptr<StateCache> states,
                 size_t part, BufferPtr out) {
  return std::make_shared<DeltaRule>(qkv, decays, strengths, key_size, std::move(key_head_of),
                                     std::move(rates), states, part, out);
}

}  // namespace STRETTO_NS
