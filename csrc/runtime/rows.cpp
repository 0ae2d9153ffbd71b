#include "runtime/rows.h"

#include <numeric>

namespace STRETTO_NS {

void RowSet::select_all(int rows) {
  origins_.resize(rows);
  std::iota(origins_.begin(), origins_.end(), 0);
  picks_.resize(rows);
  for (int row = 0; row < rows; row++) picks_[row] = {row, 0, 1};
  group_starts_ = {0, rows};
}

void RowSet::select(const RowSet& parent, std::span<const Pick> picks, int groups) {
  parent_ = &parent;
  group_starts_.assign(groups + 1, 0);
  member_starts_.assign(parent.size() + 1, 0);
  for (const Pick& pick : picks) group_starts_[pick.group]++, member_starts_[pick.source + 1]++;
  std::partial_sum(group_starts_.begin(), group_starts_.end(), group_starts_.begin());
  std::partial_sum(member_starts_.begin(), member_starts_.end(), member_starts_.begin());

  picks_.resize(picks.size()), origins_.resize(picks.size()), members_.resize(picks.size());
  // Each group fills from its end, which leaves its counter at its start.
  for (size_t index = picks.size(); index--;) {
    const int row = members_[index] = --group_starts_[picks[index].group];
    picks_[row] = picks[index];
    origins_[row] = parent.origin(picks[index].source);
  }
}

}  // namespace STRETTO_NS
