"""Writes the grids of the IQ1, IQ2 and IQ3 formats as a C++ header, from the gguf package.

A grid is a list of points, and each coordinate of a point is one of a few levels. A point becomes a
word with the number of a level in each nibble, in the order of `Codes<4>` in matrix/layout.h.
"""

import sys
from pathlib import Path

import numpy as np
from gguf import quants

FORMATS = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
SHIFTS = [0, 8, 16, 24, 4, 12, 20, 28]


def grid_source(name: str) -> str:
    kind = getattr(quants, name)
    kind.init_grid()
    numbers = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    points = (numbers << SHIFTS[: numbers.shape[1]]).sum(axis=1)
    return (
        f"struct {name} {{\n"
        f"  static constexpr int kLevels[8] = {{{', '.join(map(str, kind.grid_map))}}};\n"
        f"  static constexpr uint32_t kPoints[] = {{{', '.join(map(hex, points))}}};\n"
        "};\n"
    )


if __name__ == "__main__":
    grids = "\n".join(map(grid_source, FORMATS))
    Path(sys.argv[1]).write_text(
        f"#pragma once\n\n#include <cstdint>\n\nnamespace STRETTO_NS::grids {{\n\n{grids}\n}}\n"
    )
