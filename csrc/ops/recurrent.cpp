// The two ops of Gated DeltaNet that carry state from token to token.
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
    std::vector<int> span_rows{0};
    for (const Span& span : step.spans) span_rows.push_back(span_rows.back() + span.size());
    common_rows(*qkv_, *decays_), common_rows(*qkv_, *strengths_);
    out_->resize(step.all);
    auto* gates =
        reinterpret_cast<Gates*>(step.scratch.reserve(sizeof(Gates) * heads_ * step.rows.size()));
    each_row(step, step.all.size(), [&](int row, int) {
      for (int head = 0; head < heads_; head++) gates[row * heads_ + head] = gates_of(row, head);
    });
    const int tasks = heads_ * strips_;
    step.workers.run(int(step.spans.size()) * tasks, [&](int task, int) {
      advance(step.spans[task / tasks], span_rows[task / tasks], task % tasks, gates);
    });
  }

 private:
  // The lengths of the query and the key are divided out of the results, not out of them.
  struct Gates {
    float decay, strength, query_factor, key_factor;
  };

  const float* query(int row, int head) const {
    return qkv_->row(row) + key_head_of_[head] * key_size_;
  }

  Gates gates_of(int row, int head) const {
    const auto inverse_length = [&](const float* x) {
      return 1 / std::sqrt(sum_of_squares(x, key_size_) + 1e-6f);
    };
    return {exp(softplus(splat(decays_->row(row)[head])) * rates_[head])[0],
            sigmoid(splat(strengths_->row(row)[head]))[0],
            inverse_length(query(row, head)) / std::sqrt(float(key_size_)),
            inverse_length(query(row, head) + key_width_)};
  }

  // One pass over the strip a token: it decays and updates the state, reads it with the query, and
  // reads it with the next token's key. The first token's key has a pass of its own, in that order.
  [[gnu::flatten]] void advance(const Span& span, int first_row, int strip,
                                const Gates* gates) const {
    const int head = strip / strips_, column = strip % strips_ * kStateColumns, size = key_size_;
    const size_t offset = offset_ + size_t(strip) * size * kStateColumns;
    const float* before = states_->before(span, offset);
    const float* from = before ? before : zeros_.data();
    float* const to = states_->after(span, offset);

    StateRow recalled{};
    const float* first_key = query(first_row, head) + key_width_;
    for (int i = 0; i < size; i++) {
      unroll<kStateVectors>([&](auto v) {
        const int at = i * kStateColumns + v * kLanes;
        __builtin_prefetch(to + at, 1);
        recalled[v] = fma(load<Floats>(from + at), splat(first_key[i]), recalled[v]);
      });
    }
    const int last_row = first_row + span.size() - 1;
    for (int row = first_row; row <= last_row; row++, from = to) {
      const Gates gate = gates[row * heads_ + head];
      const float *q = query(row, head), *k = q + key_width_;
      const float* next_k = query(std::min(row + 1, last_row), head) + key_width_;
      const int first_value = head * value_size_ + column;
      const int columns = std::min(kStateColumns, value_size_ - column);
      prefetch_row(std::min(row + 2, last_row), head, first_value);

      StateRow change, read{};
      unroll<kStateVectors>([&](auto v) {
        const float* values = qkv_->row(row) + 2 * key_width_ + first_value + v * kLanes;
        const Floats value = load_first(values, columns - v * kLanes);
        change[v] = (value - recalled[v] * (gate.decay * gate.key_factor)) *
                    (gate.strength * gate.key_factor);
        recalled[v] = Floats{};
      });
      const float* upcoming = from + size * kStateColumns;  // the next task's strip
      for (size_t i = 0; i < size_t(size); i++) {
        unroll<kStateVectors>([&](auto v) {
          const size_t at = i * kStateColumns + v * kLanes;
          if (v * sizeof(Floats) % kCacheLine == 0 && row == first_row)
            __builtin_prefetch(upcoming + at);
          const Floats state = fma(change[v], splat(k[i]), load<Floats>(from + at) * gate.decay);
          store(to + at, state);
          read[v] = fma(state, splat(q[i]), read[v]);
          recalled[v] = fma(state, splat(next_k[i]), recalled[v]);
        });
      }
      float results[kStateColumns];
      unroll<kStateVectors>(
          [&](auto v) { store(results + v * kLanes, read[v] * gate.query_factor); });
      std::copy_n(results, columns, out_->row(row) + first_value);
    }
  }

  void prefetch_row(int row, int head, int first_value) const {
    for (int i = 0; i < key_size_; i += kCacheLine / sizeof(float)) {
      __builtin_prefetch(query(row, head) + i);
      __builtin_prefetch(query(row, head) + key_width_ + i);
    }
    __builtin_prefetch(qkv_->row(row) + 2 * key_width_ + first_value);
    __builtin_prefetch(out_->row(row) + first_value, 1);
  }

  BufferPtr qkv_, decays_, strengths_, out_;
  std::shared_ptr<StateCache> states_;
  std::vector<int> key_head_of_;
  Values rates_, zeros_;
  int heads_, key_size_, value_size_, key_width_, strips_;
  size_t offset_;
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
  const int width = x->width(), count = int(taps.size() / width), kept = count - 1;
  require(width == out->width() && taps.size() % width == 0 && count > 0 && count <= kMostTaps,
          "the convolution does not fit its input");
  const size_t stride = round_up(width, kLanes),
               offset = states->checked_part(part, convolution_floats(width, count));
  Values weights(count * stride), zeros(stride);
  for (size_t i = 0; i < taps.size(); i++) weights[i % count * stride + i / count] = taps[i];

  return make_op([=](const Step& step) {
    check(step, *states, *x);
    out->resize(step.all);
    const int rows = step.all.size(),
              parts = rows < kRowsPerTask ? divide_up(width, kChannelsPerTask) : 1;
    const int channels = parts > 1 ? kChannelsPerTask : width;
    step.workers.run(rows * parts, [&](int task, int) {
      const int row = task / parts, first = task % parts * channels;
      const int columns = std::min(channels, width - first);
      const Span& span = *step.rows[row].span;
      const float *before = states->before(span, offset), *inputs[kMostTaps];
      for (int tap = 0; tap < count; tap++) {
        const int index = step.rows[row].position - span.start + tap - kept;
        const float* earlier =
            before && index < 0 ? before + (kept + index) * stride : zeros.data();
        inputs[tap] = first + (index < 0 ? earlier : x->row(row + tap - kept));
      }
      const float* weight = &weights[first];
      fill_columns(out->row(row) + first, columns, [=](int i) {
        Floats sum{};
        for (int tap = 0; tap < count; tap++) {
          sum = fma(load<Floats>(inputs[tap] + i), load<Floats>(weight + tap * stride + i), sum);
        }
        return silu(sum);
      });
      for (int tap = 1; tap < count && step.rows[row].position == span.end() - 1; tap++) {
        std::copy_n(inputs[tap], columns, states->after(span, offset) + (tap - 1) * stride + first);
      }
    });
  });
}

OpPtr delta_rule(BufferPtr qkv, BufferPtr decays, BufferPtr strengths, int key_size,
                 std::vector<int> key_head_of, Values rates, std::shared_ptr<StateCache> states,
                 size_t part, BufferPtr out) {
  return std::make_shared<DeltaRule>(qkv, decays, strengths, key_size, std::move(key_head_of),
                                     std::move(rates), states, part, out);
}

}  // namespace STRETTO_NS
