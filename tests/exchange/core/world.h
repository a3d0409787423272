// What the tests against the fake driver share.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "exchange/release_queue.h"
#include "fake_driver.h"

#define CHECK(condition)                                                         \
  if (!(condition)) {                                                            \
    std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
    std::_Exit(1);                                                               \
  }

namespace jaxgpu {

using namespace std::chrono_literals;

template <class Condition>
bool eventually(Condition condition) {
  const auto deadline = Clock::now() + 20s;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(100us);
  }
  return true;
}

template <class Body>
bool throws(Body body) {
  try {
    body();
  } catch (const DriverError&) {
    return true;
  }
  return false;
}

// Memory that a kernel on each of some streams reads.
struct Memory {
  FakeDriver* driver;
  std::vector<std::pair<Stream, int>> readers;
  std::atomic<int> releases = 0;

  static void release(void* context) {
    Memory& memory = *static_cast<Memory*>(context);
    for (const auto& [stream, ticket] : memory.readers) {
      if (!memory.driver->has_finished(stream, ticket))
        memory.driver->note_fault("freed while in use");
    }
    memory.driver->free_memory();
    ++memory.releases;
  }
};

template <class Fake = FakeDriver>
struct World {
  Fake driver;
  const Stream side = driver.add_stream(false), blocking = driver.add_stream(true);
  std::list<Memory> memories;
  std::mutex gil;
  ReleaseQueue queue{driver, [this](const std::function<void()>& release) {
                       const std::lock_guard lock(gil);
                       release();
                     }};

  // Owns new memory that kernels queued on `streams` read.
  Owner owner(const std::vector<Stream>& streams = {}) {
    Memory& memory = memories.emplace_back(&driver);
    for (const Stream stream : streams) memory.readers.emplace_back(stream, driver.launch(stream));
    return {Memory::release, &memory};
  }

  Lease* lend(const std::vector<Stream>& streams, uintptr_t address = 4096) {
    return queue.lend({{owner(streams)}, address, 100, streams});
  }

  void finish_all() {
    for (const Stream stream : {side, blocking, driver.kLegacy, driver.kPerThread})
      driver.finish(stream);
  }

  bool flush() { return queue.flush(Clock::now() + 20s); }

  // Returns once the queue has made `count` more driver calls, or has nothing left to ask about.
  void let_it_run(int count) {
    const int goal = driver.calls() + count;
    CHECK(eventually([&] { return driver.calls() >= goal || queue.stats().pending == 0; }));
  }

  void check_all_released_once() {
    CHECK(flush());
    for (const Memory& memory : memories) CHECK(memory.releases == 1);
    const ReleaseQueue::Stats stats = queue.stats();
    CHECK(stats.live == 0 && stats.live_bytes == 0 && stats.pending == 0 &&
          stats.pending_bytes == 0);
  }

  void check_no_fault() {
    for (const std::string& fault : driver.faults()) CHECK(std::puts(fault.c_str()) && false);
  }
};

}  // namespace jaxgpu

#define RUN(test) jaxgpu::test(), std::puts("ok " #test)
