#include "ops/ops.h"

namespace STRETTO_NS {
namespace {

class Project final : public Op {
 public:
  Project(BufferPtr x, std::vector<Projection> projections)
      : x_(std::move(x)), projections_(std::move(projections)) {
    for (Projection& projection : projections_) add(projection);
  }

  void run(const Step& step) override {
    const int tokens = x_->rows();
    for (const Projection& projection : projections_) {
      require(!projection.residual || projection.residual->rows() == tokens, "rows differ");
      projection.out->resize(tokens);
    }
    if (tokens == 0) return;

    // Scratch holds each thread's unpacked strip, then the inputs in each format's form.
    const size_t unpacked = unpacked_bytes_ * step.workers.size();
    std::byte* scratch = step.scratch.reserve(unpacked + input_bytes_ * tokens);
    const auto inputs = [&](const Input& input) {
      return scratch + unpacked + input.offset * tokens;
    };
    const Tiling tiling(tokens, kTileTokens);

    step.workers.run(tiling.tiles, [&](int tile, int) {
      const int first = tiling.first(tile), count = tiling.size(tile);
      for (const Input& input : inputs_) {
        for (int token = 0; token < count; token++) {
          const size_t block = size_t(first) * input.blocks + token;
          input.kernels->prepare(x_->row(first + token), input.blocks,
                                 inputs(input) + block * input.kernels->input_bytes, count);
        }
      }
    });

    step.workers.run(strips_, [&](int strip, int thread) {
      const Part* part = parts_.data();
      for (; strip >= part->strips; part++) strip -= part->strips;
      const Matrix& matrix = *part->matrix;
      matrix.kernels.multiply({matrix.strip(strip), strip, matrix.blocks,
                               inputs(inputs_[part->input]), tiling,
                               scratch + thread * unpacked_bytes_, part->destination});
    });
  }

 private:
  struct Input {
    const FormatKernels* kernels;
    int blocks;
    size_t offset;  // per token
  };
  struct Part {
    const Matrix* matrix;
    int strips;
    size_t input;
    Destination destination;
  };

  void add(Projection& projection) {
    auto& [matrix, bias, residual, out] = projection;
    require(matrix->columns == x_->width() && matrix->rows == out->width(), "widths differ");
    require(!residual || residual->width() == out->width(), "the residual's width differs");
    require(bias.empty() || int(bias.size()) == out->width(), "the bias's width differs");
    require(!matrix->gated || (bias.empty() && !residual), "a gated product stands alone");
    bias.resize(round_up(bias.size(), kStripRows));

    size_t input = 0;
    while (input < inputs_.size() && inputs_[input].kernels != &matrix->kernels) input++;
    if (input == inputs_.size()) {
      inputs_.push_back({&matrix->kernels, matrix->blocks, input_bytes_});
      input_bytes_ += matrix->blocks * matrix->kernels.input_bytes;
    }
    unpacked_bytes_ = std::max(unpacked_bytes_, matrix->blocks * matrix->kernels.unpacked_bytes);
    strips_ += matrix->strips();
    parts_.push_back(
        {matrix.get(),
         matrix->strips(),
         input,
         {out.get(), bias.empty() ? nullptr : bias.data(), residual.get(), matrix->gated}});
  }

  BufferPtr x_;
  std::vector<Projection> projections_;
  std::vector<Input> inputs_;
  std::vector<Part> parts_;
  size_t input_bytes_ = 0, unpacked_bytes_ = 0;
  int strips_ = 0;
};

}  // namespace

OpPtr project(BufferPtr x, std::vector<Projection> projections) {
  return std::make_shared<Project>(std::move(x), std::move(projections));
}

}  // namespace STRETTO_NS
