// A forward pass, recorded once as a list of ops and replayed for each ragged batch.
#pragma once

#include <memory>
#include <vector>

#include "runtime/memory.h"
#include "runtime/workers.h"

namespace STRETTO_NS {

// Consecutive tokens of one sequence.
struct Span {
  std::vector<int> tokens;
  int start;               // position of the first token
  std::vector<int> pages;  // the sequence's pages, from position 0
  int outputs;             // how many of the last tokens need logits
};

struct Row {
  const Span* span;
  int token, position;
};

// What the ops of one replay share.
struct Step {
  Workers& workers;
  Region& scratch;  // free for each op to use as it likes
  const std::vector<Span>& spans;
  std::vector<Row> rows;
  std::vector<int> output_rows;
};

class Op {
 public:
  virtual ~Op() = default;
  virtual void run(const Step& step) = 0;
};

using OpPtr = std::shared_ptr<Op>;

class Plan {
 public:
  Plan(std::shared_ptr<Workers> workers, std::vector<OpPtr> ops)
      : workers_(std::move(workers)), ops_(std::move(ops)) {}

  Workers& workers() const { return *workers_; }
  void run(const std::vector<Span>& spans);

  double seconds = 0;  // that steps have taken

 private:
  std::shared_ptr<Workers> workers_;
  std::vector<OpPtr> ops_;
  Region scratch_;
};

}  // namespace STRETTO_NS
