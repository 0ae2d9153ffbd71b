// Flash attention over pages. A warp takes 16 queries that share a key head through every
// `splits`-th page, all in registers; `Merge` then joins the splits.
#pragma once

#include "pages.cuh"

constexpr int kTileQueries = 16;
constexpr int kChunkSize = 128;     // wider values are shared out, and their scores repeated
constexpr int kStressed = 1 << 30;  // a flag on a page's number. An unseen page is -1

// Turned and scaled, as halves, with each head padded like a key
struct Queries {
  Turned queries;
  Half* out;
  int size;
  float scale;

  void run(int block) const {
    const i64 index = thread_number(block);
    i64 row = index;
    const int dimension = split_off(row, round_up(size, kCacheBlock));
    const int head = split_off(row, queries.x.width / size);
    if (row >= queries.rows.count) return;
    out[index] = saturated(dimension < size ? queries.at(row, head * size + dimension) * scale : 0);
  }
};

struct Range {
  int begin, end;
};

struct Sight {
  int window, is_causal, first, takes_given;
  int end;  // if not 0, every query sees just the positions before it

  Range of(const Row& row, const Span& span) const {
    if (end) return {0, end};
    Range seen{first, is_causal ? row.position + 1 : span.end};
    if (takes_given && row.end_seen >= 0) seen = {max(first, row.first_seen), row.end_seen};
    if (window) seen.begin = max(seen.begin, row.position + 1 - window);
    if (window && !is_causal) seen.end = min(seen.end - row.position, window) + row.position;
    return seen;
  }
};

// For each row, head and split: the highest score, the weights' total, and the weighted values
struct Partials {
  float* floats;
  int heads, splits, size;

  float* of(int row, int head, int split) const {
    return floats + ((i64(row) * heads + head) * splits + split) * (2 + size);
  }
};

template <class Keys, class Values, int kKeySize, int kValueSize>
struct Attend {
  Layer layer;
  Rows rows;
  const int* starts;  // each span's first query, and then their number
  const Half* queries;
  Partials partials;
  Sight sight;
  int tiles, spans;

  static constexpr int kKeyBlocks = divide_up(kKeySize, kCacheBlock);
  static constexpr int kChunks = divide_up(kValueSize, kChunkSize);
  static constexpr int kValueTiles = kChunks > 1 ? kChunkSize / 8 : divide_up(kValueSize, 8);

  // A lane shares each of its two queries with three others.
  struct Query {
    int row, head;
    bool exists;
    Range seen;
    Eight parts[kKeyBlocks];
    float peak = kLowest, total = 0;
  };

  struct Work {
    int head, first_value;
    Query two[2];
    float sums[kValueTiles][4] = {};
  };

  void run(int block) const {
    int number = block * kWarps + warp();
    const int split = split_off(number, partials.splits), tile = split_off(number, tiles);
    Work work;
    work.first_value = split_off(number, kChunks) * kChunkSize;
    work.head = split_off(number, layer.heads);
    if (number >= spans) return;
    const Span& span = rows.spans[number];
    const int group = partials.heads / layer.heads;
    const int count = (starts[number + 1] - starts[number]) * group;
    if (tile * kTileQueries >= count) return;
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const int index = tile * kTileQueries + 8 * i + eighth(), own = min(index, count - 1);
      Query& query = work.two[i];
      query.row = starts[number] + own / group, query.head = work.head * group + own % group;
      query.exists = index < count, query.seen = sight.of(rows[query.row], span);
      if (span.is_tree) query.seen.end = min(query.seen.end, span.start);
      const i64 first = (i64(query.row) * partials.heads + query.head) * kKeyBlocks * 4 + quarter();
#pragma unroll
      for (int b = 0; b < kKeyBlocks; b++) {
        query.parts[b] = reinterpret_cast<const Eight*>(queries)[first + 4 * b];
      }
    }
    attend_all(work, span, split);
    finish(work, split);
  }

  // The sequence's pages, and then the spare ones that a tree lies in
  __forceinline__ void attend_all(Work& work, const Span& span, int split) const {
    const Query &a = work.two[0], &b = work.two[1];
    const int first = -most_of(-min(a.seen.begin, b.seen.begin)) / kPageTokens;
    const int end = max(first, divide_up(most_of(max(a.seen.end, b.seen.end)), kPageTokens));
    const int* pages = rows.words + (layer.expires ? span.window_pages : span.pages);
    int first_spare = 0, spares = 0;
    if (span.is_tree && !sight.end) {
      int root = rows.origin(a.row);
      while (rows.all[root].parent >= 0) root = rows.all[root].parent;
      first_spare = page_of(rows.all[root].place);
      spares = page_of(rows.all[root].place + span.end - span.start - 1) + 1 - first_spare;
    }
    for (int index = first + split; index < end + spares; index += partials.splits) {
      int page = first_spare + index - end;
      float stress = 0;
      u32 masks[2];
      if (index < end) {
        if (pages[index] < 0) continue;
        page = pages[index] & ~kStressed, stress = pages[index] & kStressed ? span.stress : 0;
        masks[0] = slots_within(a.seen, index), masks[1] = slots_within(b.seen, index);
      } else {
        masks[0] = slots_on_path(a, page), masks[1] = slots_on_path(b, page);
      }
      attend_page(work, page, masks, stress);
    }
  }

  static u32 slots_within(Range seen, int index) {
    const auto below = [&](int position) {
      return u32((1ull << min(max(position - index * kPageTokens, 0), kPageTokens)) - 1);
    };
    return below(seen.end) & ~below(seen.begin);
  }

  u32 slots_on_path(const Query& query, int page) const {
    u32 mask = 0;
    for (int at = rows.origin(query.row); at >= 0; at = rows.all[at].parent) {
      const Row& row = rows.all[at];
      if (row.position >= query.seen.begin && page_of(row.place) == page) {
        mask |= 1u << slot_of(row.place);
      }
    }
    return mask;
  }

  __forceinline__ void attend_page(Work& work, int page, const u32 (&masks)[2],
                                   float stress) const {
    // Slots are dealt to the columns so that a lane's scores are those of 8 consecutive ones.
    float scores[4][4] = {};
    const Sheet<false> keys{layer.keys(page, work.head).bytes, kKeyBlocks * kCacheBlock};
#pragma unroll
    for (int t = 0; t < 4; t++) {
      const int slot = eighth() / 2 * 8 + 2 * t + eighth() % 2;
#pragma unroll
      for (int b = 0; b < kKeyBlocks; b++) {
        const Eight key = Keys::eight(keys, slot, b * kCacheBlock + 8 * quarter());
        accumulate(scores[t], work.two[0].parts[b], work.two[1].parts[b], key);
      }
    }

    Eight weights[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      Query& query = work.two[i];
      const auto is_seen = [&](int slot) { return masks[i] >> (8 * quarter() + slot) & 1; };
      const auto score = [&](int slot) { return scores[slot / 2][2 * i + slot % 2] + stress; };
      float peak = query.peak;
#pragma unroll
      for (int slot = 0; slot < 8; slot++) peak = is_seen(slot) ? fmaxf(peak, score(slot)) : peak;
      peak = most_of<4>(peak);
      const float kept = __expf(query.peak - peak);
      query.peak = peak, query.total *= kept;
#pragma unroll
      for (int t = 0; t < kValueTiles; t++)
        work.sums[t][2 * i] *= kept, work.sums[t][2 * i + 1] *= kept;
      const auto weight = [&](int slot) { return is_seen(slot) ? __expf(score(slot) - peak) : 0; };
#pragma unroll
      for (int t = 0; t < 4; t++) {
        const float first = weight(2 * t), second = weight(2 * t + 1);
        query.total += first + second, weights[i].pairs[t] = pair_of(first, second);
      }
    }

    const Sheet<true> values = layer.values(page, work.head);
#pragma unroll
    for (int t = 0; t < kValueTiles; t++) {
      if (work.first_value + 8 * t >= kValueSize) break;
      const Eight value = Values::eight(values, 8 * quarter(), work.first_value + 8 * t + eighth());
      accumulate(work.sums[t], weights[0], weights[1], value);
    }
  }

  __forceinline__ void finish(const Work& work, int split) const {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const Query& query = work.two[i];
      const float total = sum_of<4>(query.total);
      if (!query.exists) continue;
      float* to = partials.of(query.row, query.head, split);
      if (quarter() == 0 && work.first_value == 0) to[0] = query.peak, to[1] = total;
#pragma unroll
      for (int j = 0; j < 2 * kValueTiles; j++) {
        const int dimension = work.first_value + j / 2 * 8 + 2 * quarter() + j % 2;
        if (dimension < kValueSize) to[2 + dimension] = work.sums[j / 2][2 * i + j % 2];
      }
    }
  }
};

struct Merge {
  Partials partials;
  const float* sinks;

  float at(int row, int head) const {
    const int dimension = split_off(head, partials.size);
    float peak = sinks ? sinks[head] : kLowest;
    for (int i = 0; i < partials.splits; i++) peak = fmaxf(peak, partials.of(row, head, i)[0]);
    float total = sinks ? __expf(sinks[head] - peak) : 0, sum = 0;
    for (int i = 0; i < partials.splits; i++) {
      const float* part = partials.of(row, head, i);
      const float factor = __expf(part[0] - peak);
      total += factor * part[1], sum += factor * part[2 + dimension];
    }
    return sum / total;
  }
};

// log(sum(exp(score))) over a page's keys. A warp for each query and page, and a lane for each
// slot.
template <class Keys>
struct Masses {
  Layer layer;
  const float* queries;
  const int *pages, *seen;
  float* out;
  int rows, heads, page_count;

  void run(int block) const {
    const int number = block * kWarps + warp();
    int row = number;
    const int index = split_off(row, page_count), head = split_off(row, heads);
    if (row >= rows) return;
    const float* query = queries + i64(number / page_count) * layer.key_size;
    const auto keys = layer.keys(pages[index], head / (heads / layer.heads));
    float score = 0;
    for (int i = 0; i < layer.key_size; i++) score += query[i] * Keys::get(keys, lane(), i);
    const bool is_seen = lane() < seen[row * page_count + index];
    const float peak = most_of(is_seen ? score : kLowest);
    const float total = sum_of(is_seen ? expf(score - peak) : 0);
    if (lane() == 0) out[number] = peak + logf(total);
  }
};
