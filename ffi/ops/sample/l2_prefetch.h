// Prefetches a batch into the L2 cache, some way ahead of the blocks that gather from it.
//
// A block must load its points before its pixels, and would otherwise wait on memory twice. Each
// block prefetches an equal share of the operand. Before Hopper, this does nothing.
#pragma once

#include "device/images.h"
#include "device/shared_memory.h"

namespace jaxgpu {

struct L2PrefetchPolicy {
  // The prefetch runs this far ahead of the blocks that read.
  static constexpr int64_t kLeadBytes = 4 << 20;
  // A larger sample would not stay in the cache until it is read.
  static constexpr int64_t kMaxSampleBytes = 2 * kLeadBytes;
  // With more source pixels than this for each point, most would be prefetched and never read.
  static constexpr int kMaxPixelsPerPoint = 2;
};

class L2Prefetch {
 public:
  // Plans the prefetch of an operand that the `blocks` read in the order of its `samples`. It does
  // nothing unless the operand has a single stride, and its samples are small enough.
  template <class T>
  L2Prefetch(const PerSample<T>& operand, int64_t samples, int64_t blocks)
      : data_(reinterpret_cast<const uint8_t*>(operand.data)) {
    constexpr int64_t kLead = L2PrefetchPolicy::kLeadBytes;
    const int64_t sample_bytes = operand.map.stride * sizeof(T), bytes = sample_bytes * samples;
    if (!operand.has_single_stride() || sample_bytes > L2PrefetchPolicy::kMaxSampleBytes ||
        bytes <= kLead || !blocks)
      return;
    share_ = round_up<int64_t>(ceil_div(bytes, blocks), kVectorBytes);
    blocks_ = (bytes - kLead) / share_;
    data_ += kLead - reinterpret_cast<uintptr_t>(data_) % kVectorBytes;
  }

  // Plans the prefetch of the source pixels, unless the points sample them too sparsely.
  static L2Prefetch of_pixels(const Source& source, const Target& target, int64_t blocks) {
    const int64_t points = int64_t{target.size.height} * target.size.width;
    const bool dense = source.pixels.map.stride <=
                       L2PrefetchPolicy::kMaxPixelsPerPoint * points * source.format.bytes();
    return L2Prefetch(source.pixels, dense ? target.samples : 0, blocks);
  }

  // One thread of each block calls it.
  void prefetch_share() const {
#if __CUDA_ARCH__ >= 900
    if (blockIdx.x >= blocks_) return;
    const uint8_t* const share = data_ + uint64_t{blockIdx.x} * share_;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(share), "r"(share_));
#endif
  }

 private:
  const uint8_t* data_;
  uint32_t share_ = 0, blocks_ = 0;
};

}  // namespace jaxgpu
