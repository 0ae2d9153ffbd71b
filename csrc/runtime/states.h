// The memory behind recurrent states. A state holds all layers of one sequence, in one piece.
// A step reads one state and writes another, so keeping or restoring one copies nothing.
#pragma once

#include <utility>

#include "runtime/common.h"
#include "runtime/plan.h"

namespace STRETTO_NS {

class StateCache {
 public:
  // Gives the offset of that many floats in each state. All parts come before `allocate`.
  size_t add_part(size_t floats) {
    require(count_ == 0, "the states are already allocated");
    return std::exchange(floats_, floats_ + round_up(floats, kCacheLine / sizeof(float)));
  }
  size_t checked_part(size_t offset, size_t floats) const {
    require(offset <= floats_ && floats <= floats_ - offset, "the part is outside the state");
    return offset;
  }
  void allocate(int count) {
    require(count >= 0, "the number of states is negative");
    memory_ = Region(count * state_bytes());
    count_ = count;
  }
  int count() const { return count_; }
  std::byte* data() const { return memory_.data(); }
  size_t state_bytes() const { return floats_ * sizeof(float); }

  void check(const Span& span) const {
    const auto exists = [&](int state) { return state >= 0 && state < count_; };
    require(exists(span.new_state) && span.new_state != span.old_state &&
                (span.start == 0 || exists(span.old_state)),
            "a state is outside the cache");
  }
  // Null at the start of a sequence, where the state is all zeros.
  const float* before(const Span& span, size_t offset) const {
    return span.start ? at(span.old_state) + offset : nullptr;
  }
  float* after(const Span& span, size_t offset) const { return at(span.new_state) + offset; }

 private:
  float* at(int state) const { return reinterpret_cast<float*>(memory_.data()) + state * floats_; }

  size_t floats_ = 0;
  int count_ = 0;
  Region memory_;
};

}  // namespace STRETTO_NS
