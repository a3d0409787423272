// Loads successive stages of an image's rows into shared memory, for resize_columns.
//
// From Hopper on, the first warp issues one TMA copy for each row, and waits on an mbarrier. Older
// cards use start_loading_rows. Every thread that is still running must call each function.
#pragma once

#include "device/staging.cuh"

// On sm_120 and sm_121, a TMA copy to shared::cluster assembles to a slow call into the driver.
// shared::cta does not, and is the same on sm_90. Only compilers too old for those cards lack it.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8
#define JAXGPU_TMA_DESTINATION "shared::cluster"
#else
#define JAXGPU_TMA_DESTINATION "shared::cta"
#endif

namespace jaxgpu {

struct RowSource {
  const uint8_t* top;  // The first byte to load of row 0.
  const uint8_t* end;  // Loads read up to 15 bytes past a row, but never from here on.
  int64_t pitch;
  int row_bytes;
};

class RowLoader {
 public:
  // The state lies in shared memory, so that it takes no registers in the warps that do not load.
  struct State {
    uint64_t barrier;
    RowSource source;
  };

  // Initialises the mbarrier. That is slow and needs no source, so call it well before the
  // constructor.
  static __device__ __forceinline__ void prepare([[maybe_unused]] SharedOffset state) {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x != 0) return;
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(state)), "n"(kWarpSize)
                 : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  __device__ __forceinline__ RowLoader(SharedOffset state, const RowSource& source)
      : state_(state),
        skew_(misalignment(source.top)),
        pitch_(min(int64_t{loaded_pitch(source.row_bytes, source.pitch)}, source.pitch)) {
    if (threadIdx.x == 0) shared<State>(state)->source = source;
#if __CUDA_ARCH__ >= 900
    __syncwarp();
#else
    __syncthreads();
#endif
  }

  // Returns where the rows from `y` on lie, once they have been loaded to `stage`.
  __device__ __forceinline__ SharedRows rows_in(SharedOffset stage, uint32_t y) const {
    return {stage + static_cast<int>((skew_ + y * pitch_) % kVectorBytes), pitch_};
  }

  // Starts to load `rows` rows, from row `y` on, to `stage`.
  __device__ __forceinline__ void start(SharedOffset stage, int y, int rows) const {
    const RowSource& source = shared<State>(state_)->source;
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x >= kWarpSize) return;
    const uint32_t barrier = shared_address(state_);
    // The lanes' copies are issued one after another, so nearly contiguous rows go as one copy.
    int row_bytes = source.row_bytes;
    if (pitch_ == source.pitch) row_bytes += (rows - 1) * pitch_, rows = 1;
#pragma unroll 1
    for (int row = threadIdx.x; row < rows; row += kWarpSize) {
      const uint8_t* from = source.top + (y + row) * source.pitch;
      const SharedOffset into = rows_in(stage, y)[row] - misalignment(from);
      int bytes = (misalignment(from) + row_bytes + kVectorBytes - 1) & -kVectorBytes;
      from -= misalignment(from);
      if (from + bytes > source.end) {
        bytes -= kVectorBytes;
        start_async_copy(into + bytes, from + bytes, source.end);
        if (bytes == 0) continue;
      }
      asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
      asm volatile("cp.async.bulk." JAXGPU_TMA_DESTINATION
                   ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
                   "[%3];" ::"r"(shared_address(into)),
                   "l"(from), "r"(bytes), "r"(barrier)
                   : "memory");
    }
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
#else
    start_loading_rows(rows_in(stage, y), {source.top + y * source.pitch, source.pitch, rows,
                                           source.row_bytes, source.end});
#endif
  }

  // Waits until the rows last started are visible to all threads. `phase` is the mbarrier's parity:
  // false the first time, and then alternating.
  __device__ __forceinline__ void finish([[maybe_unused]] bool phase) const {
#if __CUDA_ARCH__ >= 900
    for (uint32_t done = threadIdx.x >= kWarpSize; !done;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(shared_address(state_)), "r"(uint32_t{phase})
          : "memory");
    }
#endif
    wait_for_copies();
  }

 private:
  SharedOffset state_;
  uint32_t skew_;
  int pitch_;
};

}  // namespace jaxgpu
