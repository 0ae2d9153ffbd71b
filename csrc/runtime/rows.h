// Which tokens the rows of a buffer belong to: all of a step, or a selection from other rows.
#pragma once

#include <span>
#include <vector>

namespace STRETTO_NS {

class RowSet {
 public:
  // A row of the parent, chosen for one group: an expert, say.
  struct Pick {
    int source, group;
    float weight;
  };

  void select_all(int rows);
  // The picks come in order of their sources, and become rows in order of their groups.
  void select(const RowSet& parent, std::span<const Pick> picks, int groups = 1);

  int size() const { return int(origins_.size()); }
  int origin(int row) const { return origins_[row]; }  // among the rows of the step
  const Pick& pick(int row) const { return picks_[row]; }

  int groups() const { return int(group_starts_.size()) - 1; }
  int group_start(int group) const { return group_starts_[group]; }

  const RowSet* parent() const { return parent_; }
  // The rows that came from one of the parent's, in the order in which they were picked.
  std::span<const int> picked_from(int source) const {
    return {&members_.data()[member_starts_[source]], &members_.data()[member_starts_[source + 1]]};
  }

 private:
  const RowSet* parent_ = nullptr;
  std::vector<Pick> picks_;
  std::vector<int> origins_, group_starts_, members_, member_starts_;
};

}  // namespace STRETTO_NS
