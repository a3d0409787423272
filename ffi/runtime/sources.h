// The source text of the kernels. The build embeds it in the module, so host code and kernels
// always agree on the structs that they share.
#pragma once

#include <span>

namespace jaxgpu {

struct SourceFile {
  const char* path;  // As it is included, such as "ops/flip/flip_tiles.cu".
  const char* text;
};

std::span<const SourceFile> kernel_sources();

}  // namespace jaxgpu
