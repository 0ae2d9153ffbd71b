#include "matrix/matrix.h"

#include "matrix/catalog.h"

namespace STRETTO_NS {
namespace {

const FormatKernels& kernels_named(std::string_view format) {
  for (const FormatKernels* kernels : kFormats) {
    if (kernels->name == format) return *kernels;
  }
  throw std::invalid_argument("no kernel for this weight format");
}

}  // namespace

Matrix::Matrix(Workers& workers, Arena& arena, std::string_view format, int rows, int columns,
               Bytes weights, Bytes gate)
    : kernels(kernels_named(format)),
      rows(rows),
      columns(columns),
      blocks(columns / kernels.block_columns),
      gated(!gate.empty()) {
  const size_t row_bytes = kernels.block_bytes * blocks;
  require(rows > 0 && columns > 0 && columns % kernels.block_columns == 0, "bad matrix shape");
  require(weights.size() == rows * row_bytes, "the weights do not match their shape");
  require(!gated || gate.size() == weights.size(), "the gate does not match its weights");

  data_ = arena.allocate(strips() * strip_bytes());
  workers.run(strips(), [&](int index, int) {
    StripSource sources;
    for (int slot = 0; slot < kStripRows; slot++) {
      const int row = gated ? index * kLanes + slot % kLanes : index * kStripRows + slot;
      const Bytes source = gated && slot < kLanes ? gate : weights;
      sources[slot] = &source[std::min(row, rows - 1) * row_bytes];  // the last row is the padding
    }
    kernels.pack(sources, blocks, strip(index));
  });
}

}  // namespace STRETTO_NS
