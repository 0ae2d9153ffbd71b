// What a matrix needs from its format.
//
// A panel is kLanes rows, one to a lane. A strip is two panels side by side, so
// that each input that is broadcast serves both. A tile is a strip times a few tokens.
#pragma once

#include <string_view>

#include "matrix/activation.h"
#include "runtime/buffer.h"

namespace STRETTO_NS {

inline constexpr int kPanels = 2;
inline constexpr int kStripRows = kPanels * kLanes;

using StripSource = const std::byte* [kStripRows];  // rows, as they lie in the file
using TokenSums = Floats[kPanels];
using TileSums = TokenSums[kTileTokens];

// Where a product goes, and what happens to it on the way.
struct Destination {
  Buffer* out;
  int first_row;      // of `out` and `residual`
  const float* bias;  // or null; strip by strip, like the rows of the weights
  float scale;
  Activation activation;
  bool gated;              // panel 0 gates panel 1, and a strip yields kLanes columns
  const Buffer* residual;  // or null

  void prefetch(int strip, int first_token, int tokens) const;
  // With the outputs, for a kernel that a late store would hold up.
  void prefetch_outputs(int strip, int first_token, int tokens) const;
  void write(const TokenSums* sums, int strip, int first_token, int tokens) const;
};

// A kernel may read this many bytes past the prepared inputs.
inline constexpr size_t kInputPadding = 1024;

// One strip times all the tokens of a step.
struct StripProduct {
  const std::byte* weights;
  int strip, blocks;
  const std::byte* inputs;  // prepared, as [tile][block][token of the tile]
  Tiling tokens;
  std::byte* scratch;  // this thread's own, of unpacked_bytes per block
  const Destination& destination;
};

inline Tiling usual_tiling(int tokens) { return {tokens, kTileTokens}; }

struct FormatKernels {
  std::string_view name;
  int block_columns;
  size_t block_bytes;     // of one row
  size_t input_bytes;     // of one token's block
  size_t unpacked_bytes;  // of one strip's block

  void (*pack)(const StripSource& rows, int blocks, std::byte* strip);
  void (*read_row)(const std::byte* strip, int row, int blocks, float* to);
  // Converts one token's floats to input blocks that lie `tile_tokens` blocks apart.
  void (*prepare)(const float* from, int blocks, std::byte* to, int tile_tokens);
  void (*multiply)(const StripProduct& product);
  Tiling (*tiling)(int tokens) = usual_tiling;
};

}  // namespace STRETTO_NS
