// The tuning of the point-sampling kernels, and what their launchers work out for them.
#pragma once

#include "ops/sample/l2_prefetch.h"
#include "ops/sample/params.h"

namespace jaxgpu {

// A smaller result would leave most threads of a fast path idle.
constexpr Size kSmallestTiledResult = {8, 16};
// With more source pixels than this for each point, few terms of a gradient meet in one pixel.
constexpr int kSparsePixelsPerPoint = 3;

struct SampleGeneralPolicy {
  static constexpr int kWarps = 4, kThreads = kWarps * kWarpSize;
  // The linear filter waits on memory, so a thread keeps the loads of this many rows in flight.
  static constexpr int kRowsAtOnce = 2;
  // From this many work items on, a card stays full even if each thread takes twice the rows, which
  // halves the set-up.
  static constexpr int kEnoughItems = 1 << 22;
  // Only the linear filter of a few channels of an image fits 64 registers. The rest get 80.
  static constexpr int min_blocks_per_sm(int taps, int dimensions, int value_bytes) {
    return taps == 2 && dimensions == 2 && value_bytes <= 16 ? 8 : 6;
  }
};

// A sample's pixels are taken as rows of `width`, of which the last may be short. A pixel is cut
// into parts of a few channels. A work item is one part of a strip of one column.
struct SampleGeneralPlan {
  int64_t pixels;
  int width;
  int strip;  // Rows for each thread: a multiple of kRowsAtOnce, below 32.
  int last_row, last_width;
  int part_bytes;  // The bytes of one part of a result pixel.
  // The work items of one sample that go to the first warps of its blocks. The other warps take the
  // strips below those.
  uint32_t items;
  Divisor<uint32_t> blocks, parts, columns;
};

struct SampleBilinearPolicy {
  // The kernel waits on the cache, so it gives up registers for occupancy.
  static constexpr int kWarps = 4, kRegisters = 48;
  // The rows of one thread: as many as those registers hold.
  static constexpr int rows(int pixel_bytes) { return pixel_bytes <= 4 ? 4 : 2; }
};

// `taps` is 1, 2 or 4 along an axis. `bytes` are those of the wider of a source and a result pixel.
struct WarpTilesPolicy {
  static constexpr int kThreads = 128;

  // Antialiasing waits on the cache, so it gives up registers for occupancy. The linear warp of
  // one-byte pixels leaves shared memory for one more block an SM, if its registers allow that.
  static constexpr int registers(int taps, int source_bytes, bool antialias) {
    return antialias ? 64 : taps == 2 && source_bytes == 1 ? 72 : 80;
  }
  // The pixels of its strip that a thread has the registers to work on at once.
  static constexpr int rows_at_once(int taps, bool short_weights, int channels) {
    return short_weights ? (channels == 1 ? 24 : 12) / taps : taps == 4 ? 2 : 4;
  }

  // Together these make tiles nearly square, which rotate into the smallest source window, and
  // small enough for six blocks an SM.
  static constexpr int tile_width(int bytes) { return bytes <= 4 ? 64 : 32; }
  static constexpr int strip_rows(int bytes, int rows_at_once) {
    return bytes == 1 ? 54 / rows_at_once * rows_at_once : bytes <= 4 ? 24 : bytes <= 8 ? 12 : 4;
  }
  // A batch of fewer tiles waits on its longest strip, so it gets smaller ones.
  static constexpr int kEnoughTiles = 256;

  // The side of the staged window, in percent of the tile's height plus width. Any rotation needs
  // 71, and the rest allows some shrinking. Single bytes have room for more, but their linear warp
  // gains more from another block.
  static constexpr int window_percent(int bytes, int taps) {
    return bytes > 1 ? 80 : taps == 2 ? 85 : 95;
  }
  // A window of more than this many times the room is sampled too sparsely to be worth staging.
  static constexpr int kMaxWindowExcess = 2;
};

struct WarpTilesPlan {
  Tiling tiling;
  int width_shift;  // A tile is 2^width_shift pixels wide.
  int strip;        // Rows for each thread: a multiple of its rows at once, below 64.
  // The result's tile begins shared memory, and the source window follows.
  int result_pitch;
  SharedOffset source_offset;
  int source_bytes;
};

struct SampleGradientGeneralPolicy {
  static constexpr int kMaxThreads = 128;
  // Only nearest sampling of an image, and linear sampling of its single channels, fit 64
  // registers.
  static constexpr int min_blocks_per_sm(int taps, int dimensions, int channels) {
    return dimensions == 2 && (taps == 1 || (taps == 2 && channels == 1)) ? 8 : 1;
  }
};

// A team of adjacent lanes shares one column, and each member takes a part of the channels.
struct SampleGradientGeneralPlan {
  int team_size, teams_per_warp;
  int parts;         // The parts that a pixel's channels are cut into.
  uint32_t columns;  // The columns of all of one sample's strips.
  Divisor<uint32_t> team, blocks, width;
};

struct SampleGradientBilinearPolicy {
  // A warp takes 8 columns of a strip, as 4 layers of lanes that each have every fourth row. A
  // patch this compact touches few cache lines under any rotation.
  static constexpr int kWarpColumns = 8, kLayers = kWarpSize / kWarpColumns;
  static constexpr int kTileWidth = 32, kThreads = kTileWidth * kLayers;
  // One channel needs fewer registers, which raises occupancy.
  static constexpr int registers(int channels) { return channels == 1 ? 56 : 72; }

  // Points with the same footprint add to shared memory one after another. Beyond this many, the
  // rest add straight to global memory.
  static constexpr int kMaxCollisions = 8;
  // The pixels of the window of sums: enough for a tile that is rotated and shrunk a little. More
  // would take room from the L1 cache.
  static constexpr int kWindowPixels = kStripRows * kTileWidth * 9 / 4;
  // In a window of more than this many times kWindowPixels, few terms would share a pixel, so they
  // all go straight to global memory.
  static constexpr int kMaxWindowExcess = 3;
  // Three channels are padded, so that a pixel's sums are one access.
  static constexpr int floats_per_sum(int channels) { return channels == 3 ? 4 : channels; }

  // Shared memory holds the kernel's TileState. If the image has a gradient, the window follows:
  // the sums of each pixel, and then a collision counter for each.
  static constexpr int kStateBytes = 160;
  static constexpr int window_bytes(int channels) {
    return kWindowPixels * (floats_per_sum(channels) * sizeof(float) + sizeof(uint32_t));
  }
};

struct SampleGradientBilinearPlan {
  Tiling tiling;
  int64_t columns;  // The columns of all of one sample's strips.
  L2Prefetch prefetch;
};

}  // namespace jaxgpu
