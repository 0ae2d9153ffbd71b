// A forward pass, recorded once as a list of ops and replayed for each ragged batch.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/common.h"
#include "runtime/memory.h"
#include "runtime/rows.h"
#include "runtime/workers.h"
#include "sampling/draw.h"

namespace STRETTO_NS {

// These mirror core/batch.py, which explains them.
struct AdapterUse {
  int adapter;
  float scale;
  int first_position;
};

inline constexpr int kGiven = -1;

// The caller keeps the arrays alive during a step.
struct Given {
  const float* values = nullptr;
  int width = 0;
  const int *places = nullptr, *sights = nullptr;
};

struct Span {
  std::vector<int> tokens;
  int start;
  std::vector<int> pages;
  int outputs;
  std::vector<int> window_pages;
  int old_state, new_state;
  int lag;
  Given given;
  bool watched;
  // If some pages are out of sight: the others, and how many positions are left out.
  std::vector<int> resident_pages;
  int unseen = 0;
  std::vector<int> stressed;  // by their index in `resident_pages`
  float stress = 0;
  // A draft tree comes as a trunk, which starts at the root, and then its branches. A branch
  // follows the row that lies this many before its first, and leaves nothing in pages or states.
  int fork = 0;
  bool drafted = false;

  std::optional<Draw> draw;
  bool embeds, stretched;
  int second_segment;
  std::vector<AdapterUse> adapters;
  std::span<const float> steering;

  int size() const { return int(tokens.size()); }
  int end() const { return start + size(); }
};

struct Row {
  const Span* span;
  int token, position;
  int parent;          // the row of the token before; -1 if that was computed earlier
  const float* given;  // or null
};

// What the ops of one replay share.
struct Step {
  Workers& workers;
  Region &scratch, &branch_scratch;  // free for each op to use as it likes
  std::span<const Span> spans;
  std::vector<Row> rows;
  RowSet all, outputs;
  bool has_drafts = false, has_branches = false, has_given = false;

  // The rows that lead to this one, and itself.
  std::vector<int> path(int row) const;
  const Row& origin(const RowSet& set, int row) const { return rows[set.origin(row)]; }
  // The reverse, for all rows or a plain selection from them; -1 if it is not among them.
  int index_in(const RowSet& set, int row) const {
    if (&set == &all) return row;
    require(set.parent() == &all && set.groups() == 1, "rows differ");
    return set.picked_from(row).empty() ? -1 : set.picked_from(row)[0];
  }
};

class Op {
 public:
  virtual ~Op() = default;
  virtual void run(const Step& step) = 0;
  // Makes the pages and states hold that path of a draft, as though it had run alone.
  virtual void accept(const Step&, std::span<const int>) {}
};

using OpPtr = std::shared_ptr<Op>;

// An op whose state is what `run` has captured.
template <class Run>
OpPtr make_op(Run run) {
  struct Closure final : Op {
    Run body;
    explicit Closure(Run body) : body(std::move(body)) {}
    void run(const Step& step) override { body(step); }
  };
  return std::make_shared<Closure>(std::move(run));
}

class Plan {
 public:
  Plan(std::shared_ptr<Workers> workers, std::vector<OpPtr> ops)
      : workers_(std::move(workers)),
        ops_(std::move(ops)),
        step_{*workers_, scratch_, branch_scratch_, {}, {}, {}, {}} {}

  Workers& workers() const { return *workers_; }
  const Step& run(std::vector<Span> spans);
  // After a step with drafts: the last row that counts, of one of its sequences.
  void accept(int row);

  double seconds = 0;  // that steps have taken

 private:
  std::shared_ptr<Workers> workers_;
  std::vector<OpPtr> ops_;
  std::vector<Span> spans_;
  bool is_complete_ = false;
  Region scratch_, branch_scratch_;
  Step step_;
};

}  // namespace STRETTO_NS
