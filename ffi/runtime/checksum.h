#pragma once

#include <cstdint>
#include <string_view>

namespace jaxgpu {

// The 64-bit FNV-1a hash. Unlike std::hash, it is the same in every process.
inline uint64_t checksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace jaxgpu
