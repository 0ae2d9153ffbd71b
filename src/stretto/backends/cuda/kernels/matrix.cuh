// How weights lie on the device. A layout's `Unit` is 32 consecutive weights of a row, as they are
// loaded, and `eight` decodes a quarter of them to halves.
#pragma once

#include "blocks.cuh"
#include "step.cuh"

constexpr int kStripRows = 16, kTileUnits = kTileColumns / kUnitColumns;

struct Matrix {
  u8* data;
  const i8* grid;
  const int* slots;  // if it has only some groups: where each is, or -1
  int groups, rows, columns;

  int tiles() const { return divide_up(columns, kTileColumns); }
  int strips() const { return divide_up(rows, kStripRows); }
};

struct UnitPlace {
  int group, row, unit;
};

// As in the file. It serves any format, but slowly.
template <class Format>
struct Plain {
  struct Unit {
    Block row;
    int first, columns;

    float at(int column) const {
      if (column >= columns) return 0;
      const Block block{row.bytes + column / Format::kColumns * Format::kBytes, row.grid};
      return Format::at(block, column % Format::kColumns);
    }
    Eight eight(int which) const {
      Eight halves;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const int column = first + 8 * which + 2 * i;
        halves.pairs[i] = pair_of(at(column), at(column + 1));
      }
      return halves;
    }
  };

  static Block row_of(const Matrix& m, UnitPlace at) {
    const i64 row = i64(at.group) * m.rows + at.row;
    return {m.data + row * (m.columns / Format::kColumns) * Format::kBytes, m.grid};
  }
  static Unit load(const Matrix& m, UnitPlace at) {
    return {row_of(m, at), at.unit * kUnitColumns, m.columns};
  }
};

// Like the inputs of a product, and so cuBLAS can multiply the two.
struct Halves {
  struct Unit {
    Eight eights[4];
    Eight eight(int which) const { return eights[which]; }
  };

  static Eight& eight_of(const Matrix& m, UnitPlace at, int which) {
    const i64 row = (i64(at.group) * m.rows + at.row) * m.tiles() * kTileColumns;
    const int column = place_of_column(at.unit * kUnitColumns + 8 * which);
    return reinterpret_cast<Eight*>(m.data)[(row + column) / 8];
  }
  static Unit load(const Matrix& m, UnitPlace at) {
    return {{eight_of(m, at, 0), eight_of(m, at, 1), eight_of(m, at, 2), eight_of(m, at, 3)}};
  }
};

// So many bits of each code of a unit. The two codes of a pair lie 16 bits apart.
template <int kBits>
struct alignas(4 * kBits) Plane {
  u32 words[kBits];

  u32 pair(int index) const {
    return words[index * kBits / 16] >> index * kBits % 16 & ((1 << kBits) - 1) * 0x10001;
  }
  void add(int i, u32 code) {
    words[i / 2 * kBits / 16] |= (code & ((1 << kBits) - 1)) << (i / 2 * kBits % 16 + i % 2 * 16);
  }
};

// Four arrays: the codes' low bits, their high bits, the units' scales, and those of the blocks.
// Each goes by strip, tile, row and unit, so that a warp reads consecutive bytes.
template <class Format>
struct Packed {
  static constexpr int kHighBits = Format::kBits - 4;
  using High = Plane<kHighBits ? kHighBits : 1>;

  struct Arrays {
    Plane<4>& low;
    High* high;
    u16& scales;
    u32* shared;
  };

  struct Unit {
    Plane<4> low;
    High high;
    u16 scales;
    u32 shared;

    Eight eight(int which) const {
      const Affine affine = Format::affine(scales, shared);
      Eight halves;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const Pair values = pair_of_codes(codes(which, i), Format::kZero);
        halves.pairs[i] = multiply_add(values, affine.factors[which / 2], affine.offset);
      }
      return halves;
    }

    u32 codes(int which, int i) const {
      if constexpr (Format::kHasTable) {
        const u32 evens = look_up(low.words[which]), odds = look_up(low.words[which] >> 16);
        return __byte_perm(evens, odds, 0x0400 + 0x0101 * i) & 0x00ff00ff;
      } else {
        return low.pair(4 * which + i) | (kHighBits ? high.pair(4 * which + i) << 4 : 0);
      }
    }

    // A byte for each of four codes. A permutation picks among eight, and a third among those two.
    static u32 look_up(u32 codes) {
      const u32 low = __byte_perm(u32(Format::kLow), u32(Format::kLow >> 32), codes & 0x7777);
      const u32 high = __byte_perm(u32(Format::kHigh), u32(Format::kHigh >> 32), codes & 0x7777);
      return __byte_perm(low, high, 0x3210 | (codes & 0x8888) >> 1);
    }
  };

  static Arrays arrays(const Matrix& m, UnitPlace at) {
    const i64 units = i64(m.groups) * m.strips() * m.tiles() * kStripRows * kTileUnits;
    const i64 strip = i64(at.group) * m.strips() + at.row / kStripRows;
    const i64 tile = strip * m.tiles() + at.unit / kTileUnits;
    const int row = at.row % kStripRows;
    const i64 unit = (tile * kStripRows + row) * kTileUnits + at.unit % kTileUnits;
    u8 *high = m.data + 16 * units, *scales = high + 4 * kHighBits * units;
    return {reinterpret_cast<Plane<4>*>(m.data)[unit], reinterpret_cast<High*>(high) + unit,
            reinterpret_cast<u16*>(scales)[unit],
            reinterpret_cast<u32*>(scales + 2 * units) + tile / 2 * kStripRows + row};
  }

  static Unit load(const Matrix& m, UnitPlace at) {
    const Arrays own = arrays(m, at);
    return {own.low, kHighBits ? *own.high : High{}, own.scales,
            Format::kHasShared ? *own.shared : 0};
  }
};

// Of a kernel that has a thread for each unit. Its group is past the last if the thread has none.
inline UnitPlace own_unit(const Matrix& m, int block) {
  i64 number = thread_number(block);
  const int unit = split_off(number, m.tiles() * kTileUnits), row = split_off(number, m.rows);
  return {int(number), row, unit};
}

// These two fill `to` from its group `first_group` on. They write the padding too, as zeros.
template <class Format>
struct Pack {
  Matrix from, to;
  int first_group;

  void run(int block) const {
    const UnitPlace at = own_unit(from, block);
    if (at.group >= from.groups) return;
    const int column = at.unit * kUnitColumns, first = column % Format::kColumns;
    const auto own = Packed<Format>::arrays(to, {first_group + at.group, at.row, at.unit});
    typename Packed<Format>::Unit unit{};
    if (column < from.columns) {
      Block source = Plain<Format>::row_of(from, at);
      source.bytes += column / Format::kColumns * Format::kBytes;
#pragma unroll
      for (int i = 0; i < kUnitColumns; i++) {
        const int code = Format::code(source, first + i);
        unit.low.add(i, code), unit.high.add(i, code >> 4);
      }
      unit.scales = Format::scales(source, first / kUnitColumns);
      if constexpr (Format::kHasShared) {
        if (first == 0) *own.shared = Format::shared(source);
      }
    }
    own.low = unit.low, own.scales = unit.scales;
    if (Format::kBits > 4) *own.high = unit.high;
  }
};

template <class Layout>
struct ToHalves {
  Matrix from, to;
  int first_group;

  void run(int block) const {
    UnitPlace at = own_unit(from, block);
    if (at.group >= from.groups) return;
    const auto unit = Layout::load(from, at);
    at.group += first_group;
#pragma unroll
    for (int which = 0; which < 4; which++) Halves::eight_of(to, at, which) = unit.eight(which);
  }
};

// As in backends/ops.py
enum Lookup { kToken = 1, kNearestToken, kPosition, kSegment };

template <class Layout>
struct Embed {
  Rows rows;
  Matrix table;
  Lookup by;

  float at(int row, int column) const {
    int entry = by == kPosition ? rows[row].coordinates[0] : rows[row].token;
    if (by == kSegment) entry = rows[row].position >= rows.span(row).second_segment;
    entry = min(max(entry, 0), table.rows - 1);
    const Eight halves =
        Layout::load(table, {0, entry, column / kUnitColumns}).eight(column / 8 % 4);
    return to_float(halves.pairs[column / 2 % 4] >> column % 2 * 16);
  }
};
