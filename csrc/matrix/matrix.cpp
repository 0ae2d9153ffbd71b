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

Matrix::Matrix(Arena& arena, std::string_view format, int columns, size_t groups, size_t rows,
               bool gated, size_t stored)
    : kernels(kernels_named(format)),
      groups(int(groups)),
      rows(int(rows)),
      columns(columns),
      blocks(columns / kernels.block_columns),
      gated(gated) {
  require(groups > 0 && rows > 0 && columns > 0 && columns % kernels.block_columns == 0 &&
              groups * rows < (1u << 30) && stored <= groups,
          "bad matrix shape");
  data_ = arena.allocate(strip_bytes() * stored * strips());
}

Matrix::Matrix(Workers& workers, Arena& arena, std::string_view format, int columns,
               MatrixSource weights, std::optional<MatrixSource> gate)
    : Matrix(arena, format, columns, weights.groups, weights.rows, bool(gate), weights.groups) {
  require(weights.row_bytes == kernels.block_bytes * blocks,
          "the weights do not match their shape");
  require(!gate || (gate->groups == weights.groups && gate->rows == weights.rows &&
                    gate->row_bytes == weights.row_bytes),
          "the gate does not match its weights");

  workers.run(groups * strips(), [&](int task, int) {
    const int group = task / strips(), index = task % strips();
    StripSource sources;
    for (int slot = 0; slot < kStripRows; slot++) {
      sources[slot] = (is_gate(slot) ? *gate : weights).row(group, row_in(index, slot));
    }
    kernels.pack(sources, blocks, strip(group, index));
  });
}

}  // namespace STRETTO_NS
