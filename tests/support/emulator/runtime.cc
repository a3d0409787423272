// Runs a CUDA grid on the CPU: one block at a time, each thread a fibre that yields at barriers.
//
// Shared memory starts as garbage and ends at an unmapped page, and limits are the oldest
// supported card's, so that what would fail on a GPU tends to fail here too.
#include <sys/mman.h>
#include <ucontext.h>

#include <atomic>
#include <cfenv>
#include <memory>
#include <vector>

#include "cuda_runtime.h"
#include "handlers/registry.h"

thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;
namespace jaxgpu {
thread_local uint4 dynamic_shared[];
}

namespace {

constexpr size_t kSharedLimit = 64 << 10, kStackBytes = 64 << 10;

// Threads that have returned no longer count as members.
struct Barrier {
  uint32_t members, waiting = 0, openings = 0;

  void open_if_full() {
    if (waiting == members) waiting = 0, ++openings;
  }
};

struct Fibre {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool done;
  double offered;
  const Barrier* awaited;
  uint32_t openings_seen;
};

std::atomic<bool> next_launch_fails;
thread_local std::vector<Fibre> fibres;
thread_local Barrier block_barrier, warp_barriers[32];
thread_local ucontext_t scheduler;
thread_local const std::function<void()>* body;

void run_thread() {
  (*body)();
  fibres[threadIdx.x].done = true;
  for (Barrier* barrier : {&block_barrier, &warp_barriers[threadIdx.x / 32]}) {
    --barrier->members;
    barrier->open_if_full();
  }
}

void wait_at(Barrier& barrier) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.awaited = &barrier, fibre.openings_seen = barrier.openings;
  ++barrier.waiting;
  barrier.open_if_full();
  swapcontext(&fibre.context, &scheduler);
}

uint8_t* end_of_shared_memory() {
  auto* start = static_cast<uint8_t*>(
      mmap(nullptr, 3 * kSharedLimit, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + kSharedLimit, kSharedLimit, PROT_READ | PROT_WRITE);
  return start + 2 * kSharedLimit;
}

void run_block() {
  block_barrier = {blockDim.x};
  for (uint32_t i = 0; i < blockDim.x; i += 32) warp_barriers[i / 32] = {min(blockDim.x - i, 32u)};
  for (uint32_t i = 0; i < blockDim.x; ++i) {
    Fibre& fibre = fibres[i];
    getcontext(&fibre.context);
    fibre.context.uc_stack = {fibre.stack.get(), 0, kStackBytes};
    fibre.context.uc_link = &scheduler;
    fibre.done = false, fibre.awaited = nullptr;
    makecontext(&fibre.context, run_thread, 0);
  }
  for (bool running = true; running;) {
    running = false;
    for (uint32_t i = 0; i < blockDim.x; ++i) {
      // Blocks run their threads in opposite orders, which shows a missing barrier either way.
      threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - i : i;
      Fibre& fibre = fibres[threadIdx.x];
      const bool blocked = fibre.awaited && fibre.awaited->openings == fibre.openings_seen;
      if (!fibre.done && !blocked) swapcontext(&scheduler, &fibre.context);
      running |= !fibre.done;
    }
  }
}

}  // namespace

void __syncthreads() { wait_at(block_barrier); }

bool __syncthreads_or(bool vote) {
  fibres[threadIdx.x].offered = vote;
  __syncthreads();
  const bool any = std::any_of(fibres.begin(), fibres.begin() + blockDim.x,
                               [](const Fibre& fibre) { return !fibre.done && fibre.offered; });
  __syncthreads();
  return any;
}

double shuffle(double value, uint32_t lane) {
  fibres[threadIdx.x].offered = value;
  wait_at(warp_barriers[threadIdx.x / 32]);
  const double taken = lane < 32 ? fibres[threadIdx.x / 32 * 32 + lane].offered : value;
  wait_at(warp_barriers[threadIdx.x / 32]);
  return taken;
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  if (config.gridDim.x == 0 || config.blockDim.x > 1024) return cudaErrorInvalidConfiguration;
  if (config.dynamicSmemBytes > kSharedLimit) return cudaErrorInvalidValue;
  if (next_launch_fails.exchange(false)) return cudaErrorInvalidValue;
  thread_local uint8_t* const shared_end = end_of_shared_memory();
  uint8_t* const shared = shared_end - (config.dynamicSmemBytes + 15) / 16 * 16;
  jaxgpu::emulated_shared = reinterpret_cast<uint4(*)[]>(shared);
  if (fibres.size() < config.blockDim.x) fibres.resize(config.blockDim.x);
  body = &thread;
  // XLA's threads flush denormals to zero, and a GPU's do not.
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  blockDim = config.blockDim, gridDim = config.gridDim;
  for (blockIdx.x = 0; blockIdx.x < config.gridDim.x; ++blockIdx.x) {
    std::fill(shared, shared_end, 0xff);
    run_block();
  }
  std::fesetenv(&callers);
  return cudaSuccess;
}

extern "C" void fail_next_launch() { next_launch_fails = true; }

extern "C" void* find_handler(const char* target) {
  return reinterpret_cast<void*>(jaxgpu::handlers().at(target));
}
