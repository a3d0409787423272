// Keeps compiled kernels from one process to the next, a file each.
//
// The cache is only ever a short cut. A file that is missing, unreadable or damaged is a miss, and
// a folder that cannot be written keeps nothing. Processes share a folder without locks, because a
// file gets its name only once it is complete.
#pragma once

#include <optional>
#include <string>

#include "runtime/compiler.h"

namespace jaxgpu {

class DiskCache {
 public:
  explicit DiskCache(std::string folder) : folder_(std::move(folder)) {}

  std::optional<CompiledKernel> read(const std::string& key) const;
  void write(const std::string& key, const CompiledKernel& kernel) const;

 private:
  std::string path_of(const std::string& key) const;

  std::string folder_;
};

}  // namespace jaxgpu
