#include "matrix/shelved.h"

#include <numeric>

namespace STRETTO_NS {

ShelvedMatrix::ShelvedMatrix(Workers& workers, Arena& arena, std::string_view format, int columns,
                             size_t groups, size_t rows, std::vector<FileSource> sources,
                             const std::vector<int>& hot, int spare)
    : Matrix(arena, format, columns, groups, rows, sources.size() == 2,
             hot.size() + std::max(spare, 0)),
      choices(groups),
      sources_(std::move(sources)),
      slots_(hot.size() + std::max(spare, 0)),
      slot_of_(groups, -1),
      hot_(int(hot.size())) {
  require(sources_.size() == 1 + size_t(gated), "a matrix has its weights, and perhaps a gate");
  std::vector<int> slots(hot_);
  std::iota(slots.begin(), slots.end(), 0);
  for (const int slot : slots) {
    require(hot[slot] >= 0 && hot[slot] < this->groups, "no such expert");
    prefetch(slots_[slot].group = hot[slot]);
  }
  fill(workers, slots);
}

void ShelvedMatrix::precede(const std::shared_ptr<ShelvedMatrix>& next, bool is_same_block) {
  require(next->groups == groups, "the numbers of experts differ");
  next_ = next, is_same_block_ = is_same_block;
}

void ShelvedMatrix::begin(Workers& workers, const RowSet& rows) {
  const auto count = [&](int group) {
    return rows.group_start(group + 1) - rows.group_start(group);
  };
  std::vector<int> cold, filled;
  int needed = 0;
  steps_++;
  for (int group = 0; group < groups; group++) {
    if (!count(group)) continue;
    choices[group] += count(group), needed++;
    if (slot_of_[group] >= 0) {
      slots_[slot_of_[group]].used = steps_;
    } else {
      cold.push_back(group), cold_choices += count(group);
      prefetch(group);
    }
  }

  // A step that needs most of one block's experts will need most of the next one's too.
  const bool is_broad = 2 * needed > groups;
  if (next_ && (is_same_block_ || is_broad)) {
    for (int group = 0; group < groups; group++) {
      if (next_->slot_of_[group] < 0 && (count(group) || !is_same_block_)) next_->prefetch(group);
    }
  }

  std::ranges::stable_sort(cold, std::greater{}, count);
  for (const int group : cold) {
    const auto stalest =
        std::ranges::min_element(slots_.begin() + hot_, slots_.end(), {}, &Slot::used);
    if (stalest == slots_.end() || stalest->used == steps_) break;
    if (stalest->group >= 0) slot_of_[stalest->group] = -1;
    *stalest = {group, steps_};
    filled.push_back(int(stalest - slots_.begin()));
  }
  if (!filled.empty()) fill(workers, filled);
  has_read_ = cold.size() > filled.size();
}

const std::byte* ShelvedMatrix::fetch(int group, int index, std::byte* scratch) {
  if (slot_of_[group] >= 0) return strip(slot_of_[group], index);
  pack(group, index, scratch + strip_bytes(), scratch);
  return scratch;
}

void ShelvedMatrix::end() {
  const auto is_changed = [](const FileSource& source) { return !source.file->is_unchanged(); };
  const bool has_read = std::exchange(has_read_, false);
  if (has_failed_.exchange(false) || (has_read && std::ranges::any_of(sources_, is_changed))) {
    throw std::runtime_error(
        "cannot read experts from the model's file, or it has changed; restart the server");
  }
}

// The slots count only once they are whole.
void ShelvedMatrix::fill(Workers& workers, const std::vector<int>& slots) {
  std::vector<std::byte> raw(workers.size() * strip_bytes());
  workers.run(int(slots.size()) * strips(), [&](int task, int thread) {
    const int slot = slots[task / strips()], index = task % strips();
    pack(slots_[slot].group, index, &raw[thread * strip_bytes()], strip(slot, index));
  });
  std::vector<int> taken;
  for (const int slot : slots) taken.push_back(std::exchange(slots_[slot].group, -1));
  has_read_ = true;
  end();
  for (size_t i = 0; i < slots.size(); i++) slot_of_[slots_[slots[i]].group = taken[i]] = slots[i];
}

void ShelvedMatrix::pack(int group, int index, std::byte* raw, std::byte* to) {
  const size_t row_bytes = kernels.block_bytes * blocks, share = strip_bytes() / sources_.size();
  const int first = row_in(index, 0), count = row_in(index, kStripRows - 1) + 1 - first;
  for (size_t part = 0; part < sources_.size(); part++) {
    const auto& [file, offset, group_stride] = sources_[part];
    const size_t at = offset + group * group_stride + first * row_bytes;
    if (!file->read(at, count * row_bytes, raw + part * share)) has_failed_ = true;
  }
  StripSource rows;
  for (int slot = 0; slot < kStripRows; slot++) {
    rows[slot] = raw + is_gate(slot) * share + (row_in(index, slot) - first) * row_bytes;
  }
  kernels.pack(rows, blocks, to);
}

void ShelvedMatrix::prefetch(int group) const {
  for (const auto& [file, offset, group_stride] : sources_) {
    file->prefetch(offset + group * group_stride, rows * kernels.block_bytes * blocks);
  }
}

}  // namespace STRETTO_NS
