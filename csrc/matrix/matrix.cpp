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

Matrix::Matrix(Workers& workers, Arena& arena, std::string_view format, int columns,
               MatrixSource weights, std::optional<MatrixSource> gate)
    : kernels(kernels_named(format)),
      groups(int(weights.groups)),
      rows(int(weights.rows)),
      columns(columns),
      blocks(columns / kernels.block_columns),
      gated(gate) {
  require(groups > 0 && rows > 0 && columns > 0 && columns % kernels.block_columns == 0 &&
              weights.groups * weights.rows < (1u << 30),
          "bad matrix shape");
  require(weights.row_bytes == kernels.block_bytes * blocks,
          "the weights do not match their shape");
  require(!gate || (gate->groups == weights.groups && gate->rows == weights.rows &&
                    gate->row_bytes == weights.row_bytes),
          "the gate does not match its weights");

  data_ = arena.allocate(strip_bytes() * groups * strips());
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
