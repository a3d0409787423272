#pragma once

#include <functional>
#include <list>
#include <vector>

#include "exchange/driver.h"

namespace jaxgpu {

class ReleaseQueue;

// Memory on loan. It is live while it has holders, then dropped, then fenced on each of its
// streams, and last released by calling its owners.
struct Lease {
  std::vector<Owner> owners;
  // The addresses that it covers, which count towards the pending bytes.
  uintptr_t begin = 0;
  int64_t bytes = 0;
  std::vector<Stream> streams;
  // Runs before the owners, in the relaxed mode and with no lock. It is retried while it throws.
  std::function<void()> undo = {};

  // The queue's own.
  ReleaseQueue* queue = nullptr;
  std::list<Lease>::iterator position = {};
  int holders = 1;
  uint64_t drop_number = 0;
  size_t streams_to_pass = 0;
};

}  // namespace jaxgpu
