// Keys and values in pages. A head has a sheet of each, whose dimensions are padded to whole
// blocks. Keys go by slot and values by dimension, so that either is an operand of `accumulate` as
// it lies.
#pragma once

#include "rope.cuh"

constexpr int kPageTokens = 32, kCacheBlock = 32;

inline int page_of(int place) { return place >> 5; }  // also of a negative one
inline int slot_of(int place) { return place & (kPageTokens - 1); }

template <bool kOfValues>
struct Sheet {
  u8* bytes;
  int size;  // padded

  // In a table with so many entries for each slot
  static int index(int slot, int entry, int entries) {
    return kOfValues ? entry * kPageTokens + slot : slot * entries + entry;
  }
  int index(int slot, int dimension) const { return index(slot, dimension, size); }
};

// A warp calls `put` together, for one block. `eight` gives dimensions of a key, or slots of
// values.
struct F16Cache {
  template <bool kOfValues>
  static Half& at(Sheet<kOfValues> sheet, int slot, int dimension) {
    return reinterpret_cast<Half*>(sheet.bytes)[sheet.index(slot, dimension)];
  }
  template <class S>
  static void put(S sheet, int slot, int dimension, float value) {
    at(sheet, slot, dimension) = to_half(value);
  }
  template <class S>
  static float get(S sheet, int slot, int dimension) {
    return to_float(at(sheet, slot, dimension));
  }
  template <class S>
  static Eight eight(S sheet, int slot, int dimension) {
    return reinterpret_cast<const Eight&>(at(sheet, slot, dimension));
  }
};

// All codes, and then the scales
struct Q8Cache {
  template <bool kOfValues>
  static Half& scale(Sheet<kOfValues> sheet, int slot, int dimension) {
    const int index = sheet.index(slot, dimension / kCacheBlock, sheet.size / kCacheBlock);
    return reinterpret_cast<Half*>(sheet.bytes + kPageTokens * sheet.size)[index];
  }
  template <class S>
  static void put(S sheet, int slot, int dimension, float value) {
    const float step = most_of(fabsf(value)) / 127;
    sheet.bytes[sheet.index(slot, dimension)] = 128 + (step ? int(rintf(value / step)) : 0);
    // A little less than 516, so that no product with a code overflows
    if (lane() == 0) scale(sheet, slot, dimension) = to_half(fminf(step, 515));
  }
  template <class S>
  static float get(S sheet, int slot, int dimension) {
    const int code = sheet.bytes[sheet.index(slot, dimension)];
    return (code - 128) * to_float(scale(sheet, slot, dimension));
  }
  template <bool kOfValues>
  static Eight eight(Sheet<kOfValues> sheet, int slot, int dimension) {
    const u64 codes = reinterpret_cast<const u64&>(sheet.bytes[sheet.index(slot, dimension)]);
    const Half& first = scale(sheet, slot, dimension);
    Eight halves;
    if constexpr (kOfValues) halves = reinterpret_cast<const Eight&>(first);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const Pair factors = kOfValues ? halves.pairs[i] : twice(first);
      halves.pairs[i] = multiply_add(pair_of_codes(spread(codes >> 16 * i), 128), factors, 0);
    }
    return halves;
  }
};

struct Layer {
  u8* first;  // its first sheet, in page 0
  int page_bytes, head_bytes, key_bytes;
  int heads, key_size, value_size, expires;

  Sheet<false> keys(int page, int head) const {
    return {first + i64(page) * page_bytes + head * head_bytes, round_up(key_size, kCacheBlock)};
  }
  Sheet<true> values(int page, int head) const {
    return {keys(page, head).bytes + key_bytes, round_up(value_size, kCacheBlock)};
  }
  int blocks() const {
    return heads * (divide_up(key_size, kCacheBlock) + divide_up(value_size, kCacheBlock));
  }
};

// A lane's share of one of a slot's `blocks`
template <class Keys, class Values>
struct Cell {
  const Layer& layer;
  int head, dimension;
  bool is_value;

  static Cell of(const Layer& layer, int block) {
    const int head = split_off(block, layer.heads), first = block * kCacheBlock;
    const int keys = round_up(layer.key_size, kCacheBlock);
    return {layer, head, (first < keys ? first : first - keys) + lane(), first >= keys};
  }
  float get(int place) const {
    const int page = page_of(place), slot = slot_of(place);
    return is_value ? Values::get(layer.values(page, head), slot, dimension)
                    : Keys::get(layer.keys(page, head), slot, dimension);
  }
  // Pages hold only finite numbers, since attention multiplies slots that it does not see by 0.
  void put(int place, float value) const {
    const int page = page_of(place), slot = slot_of(place);
    value = fminf(fmaxf(value, -kLargestHalf), kLargestHalf);
    is_value ? Values::put(layer.values(page, head), slot, dimension, value)
             : Keys::put(layer.keys(page, head), slot, dimension, value);
  }
};

// A warp for each block of each row. The values may be columns of the same rows as the keys.
template <class Keys, class Values>
struct Store {
  Layer layer;
  Turned keys;
  In values;
  int first_value;

  void run(int block) const {
    int row = block * kWarps + warp();
    const auto cell = Cell<Keys, Values>::of(layer, split_off(row, layer.blocks()));
    if (row >= keys.rows.count) return;
    const int size = cell.is_value ? layer.value_size : layer.key_size;
    const int column = (cell.is_value ? first_value : 0) + cell.head * size + cell.dimension;
    float value = 0;
    if (cell.dimension < size && column < (cell.is_value ? values.width : keys.x.width)) {
      value = cell.is_value ? values.at(row, column) : keys.at(row, column);
    }
    cell.put(layer.expires ? keys.rows[row].window_place : keys.rows[row].place, value);
  }
};

// The keys and then the values of the token before each row
template <class Keys, class Values>
struct Previous {
  Layer layer;
  Rows rows;

  float at(int row, int column) const {
    if (rows[row].position == 0) return 0;
    const int value = column - layer.heads * layer.key_size;
    int head = value < 0 ? column : value;
    const int dimension = split_off(head, value < 0 ? layer.key_size : layer.value_size);
    return Cell<Keys, Values>{layer, head, dimension, value >= 0}.get(rows[row].place_before);
  }
};

// Brings the accepted rows of a draft tree from the spare pages. A block for each row and layer.
template <class Keys, class Values>
struct Settle {
  const Layer* layers;
  const int* places;  // for each row: where it is, and where it belongs in each kind of page
  int layer_count;

  void run(int block) const {
    const Layer& layer = layers[split_off(block, layer_count)];
    const int* own = places + 3 * block;
    for (int i = warp(); i < layer.blocks(); i += kWarps) {
      const auto cell = Cell<Keys, Values>::of(layer, i);
      cell.put(own[layer.expires ? 2 : 1], cell.get(own[0]));
    }
  }
};
