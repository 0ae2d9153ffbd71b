// Experts of which only some are in memory: the hot ones for good, and the latest cold ones in a
// few spare slots. The others are read and packed a strip at a time, as the product reaches them.
// The strips are the same wherever they come from, and so are the bits of the result.
#pragma once

#include <atomic>

#include "matrix/matrix.h"
#include "runtime/file.h"

namespace STRETTO_NS {

struct FileSource {
  std::shared_ptr<File> file;
  size_t offset, group_stride;
};

class ShelvedMatrix final : public Matrix {
 public:
  // With two sources, the second is the gate.
  ShelvedMatrix(Workers& workers, Arena& arena, std::string_view format, int columns, size_t groups,
                size_t rows, std::vector<FileSource> sources, const std::vector<int>& hot,
                int spare);

  // The matrix that runs after this one. If it is of the same block, it needs the same experts.
  void precede(const std::shared_ptr<ShelvedMatrix>& next, bool is_same_block);

  size_t scratch_bytes() const override { return 2 * strip_bytes(); }
  void begin(Workers& workers, const RowSet& rows) override;
  const std::byte* fetch(int group, int index, std::byte* scratch) override;
  void end() override;

  std::vector<int64_t> choices;  // of each expert, by any token so far
  int64_t cold_choices = 0;      // those that had to be read from the file

 private:
  struct Slot {
    int group = -1;
    int64_t used = 0;
  };

  void fill(Workers& workers, const std::vector<int>& slots);
  void pack(int group, int index, std::byte* raw, std::byte* to);
  void prefetch(int group) const;

  std::vector<FileSource> sources_;
  std::vector<Slot> slots_;  // the hot ones first
  std::vector<int> slot_of_;
  int hot_;
  int64_t steps_ = 0;
  std::atomic<bool> has_failed_ = false;
  bool has_read_ = false, is_same_block_ = false;
  std::shared_ptr<ShelvedMatrix> next_;
};

}  // namespace STRETTO_NS
