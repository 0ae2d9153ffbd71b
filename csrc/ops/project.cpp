// Matrix products. Rows that come in groups, as those of experts do, each have their own matrix.
#include "ops/ops.h"

namespace STRETTO_NS {
namespace {

// Preparing fewer inputs than this takes less time than sharing the work.
constexpr size_t kInputsPerTask = 16384;

// The biases in the order of the packed rows; empty if there are none.
Values packed_bias(const Projection& projection) {
  const Matrix& matrix = *projection.matrix;
  Values packed;
  if (projection.bias.empty() && projection.gate_bias.empty()) return packed;
  for (int group = 0; group < matrix.groups; group++) {
    for (int index = 0; index < matrix.strips() * kStripRows; index++) {
      const int slot = index % kStripRows, row = matrix.row_in(index / kStripRows, slot);
      const Values& bias = matrix.is_gate(slot) ? projection.gate_bias : projection.bias;
      packed.push_back(bias.empty() ? 0 : bias.at(group * matrix.rows + row));
    }
  }
  return packed;
}

class Project final : public Op {
 public:
  Project(BufferPtr x, std::vector<Projection> projections) : x_(std::move(x)) {
    for (Projection& projection : projections) add(std::move(projection));
  }

  void run(const Step& step) override {
    const RowSet& rows = x_->row_set();
    for (const Part& part : parts_) {
      require(part.matrix->groups == rows.groups(), "the groups of rows and of weights differ");
      part.out->resize(part.residual ? common_rows(*x_, *part.residual) : rows);
    }
    cut(rows);
    for (const Part& part : parts_) part.matrix->begin(step.workers, rows);

    // Scratch holds each thread's unpacked and fetched strip, then the inputs in each format's
    // form.
    const size_t own_bytes = unpacked_bytes_ + fetched_bytes_;
    const size_t unpacked = own_bytes * step.workers.size();
    std::byte* scratch =
        step.scratch.reserve(unpacked + input_bytes_ * rows.size() + kInputPadding);
    const auto prepared = [&](const Input& input, size_t row) {
      return scratch + unpacked + input.offset * rows.size() +
             row * input.blocks * input.kernels->input_bytes;
    };

    const auto prepare = [&](int index, int) {
      const auto [input, first, count, begin] = pieces_[index];
      for (int token = begin; token < std::min(begin + kTileTokens, count); token++) {
        input->kernels->prepare(x_->row(first + token), input->blocks,
                                prepared(*input, first) + token * input->kernels->input_bytes,
                                count);
      }
    };
    if (size_t(rows.size()) * x_->width() > kInputsPerTask) {
      step.workers.run(int(pieces_.size()), prepare);
    } else {
      for (int index = 0; index < int(pieces_.size()); index++) prepare(index, 0);
    }

    step.workers.run(int(groups_.size()) * strips_, [&](int task, int thread) {
      const Group& group = groups_[task / strips_];
      int strip = task % strips_;
      const Part* part = parts_.data();
      for (; strip >= part->strips; part++) strip -= part->strips;
      Matrix& matrix = *part->matrix;
      std::byte* own = scratch + thread * own_bytes;
      const float* bias =
          part->bias.empty() ? nullptr : &part->bias[group.index * part->strips * kStripRows];
      const Destination destination{part->out.get(),     group.first,      bias,
                                    part->scale,         part->activation, matrix.gated,
                                    part->residual.get()};
      matrix.kernels.multiply({matrix.fetch(group.index, strip, own + unpacked_bytes_), strip,
                               matrix.blocks, prepared(inputs_[part->input], group.first),
                               matrix.kernels.tiling(group.count), own, destination});
    });
    for (const Part& part : parts_) part.matrix->end();
  }

 private:
  struct Input {
    const FormatKernels* kernels;
    int blocks;
    size_t offset;  // per token; in whole cache lines, which some formats' inputs need
  };
  struct Part : Projection {
    int strips;
    size_t input;
  };
  struct Group {
    int index, first, count;
  };
  struct Piece {  // up to kTileTokens tokens to prepare
    const Input* input;
    int first, count;  // the rows of their tile
    int begin;         // within it
  };

  void add(Projection projection) {
    const Matrix& matrix = *projection.matrix;
    const BufferPtr &residual = projection.residual, &out = projection.out;
    require(matrix.columns == x_->width() && matrix.rows == out->width(), "widths differ");
    require(!residual || (residual->width() == out->width() && !matrix.gated), "bad residual");
    projection.bias = packed_bias(projection);

    // Formats that prepare their inputs alike share them.
    const FormatKernels& kernels = matrix.kernels;
    size_t input = 0;
    while (input < inputs_.size() && inputs_[input].kernels->prepare != kernels.prepare) input++;
    if (input == inputs_.size()) {
      inputs_.push_back({&kernels, matrix.blocks, input_bytes_});
      input_bytes_ += round_up(matrix.blocks * kernels.input_bytes, kCacheLine);
    }
    unpacked_bytes_ = std::max(unpacked_bytes_, matrix.blocks * kernels.unpacked_bytes);
    fetched_bytes_ = std::max(fetched_bytes_, round_up(matrix.scratch_bytes(), kCacheLine));
    strips_ += matrix.strips();
    parts_.push_back({std::move(projection), matrix.strips(), input});
  }

  void cut(const RowSet& rows) {
    groups_.clear(), pieces_.clear();
    for (int index = 0; index < rows.groups(); index++) {
      const int first = rows.group_start(index), count = rows.group_start(index + 1) - first;
      if (count) groups_.push_back({index, first, count});
    }
    for (const Group& group : groups_) {
      for (const Input& input : inputs_) {
        const Tiling tiling = input.kernels->tiling(group.count);
        for (int i = 0; i < tiling.tiles; i++) {
          for (int begin = 0; begin < tiling.size(i); begin += kTileTokens) {
            pieces_.push_back({&input, group.first + tiling.first(i), tiling.size(i), begin});
          }
        }
      }
    }
  }

  BufferPtr x_;
  std::vector<Input> inputs_;
  std::vector<Part> parts_;
  size_t input_bytes_ = 0, unpacked_bytes_ = 0, fetched_bytes_ = 0;
  int strips_ = 0;
  std::vector<Group> groups_;  // those that have rows in this step
  std::vector<Piece> pieces_;
};

}  // namespace

OpPtr project(BufferPtr x, std::vector<Projection> projections) {
  return std::make_shared<Project>(std::move(x), std::move(projections));
}

}  // namespace STRETTO_NS
