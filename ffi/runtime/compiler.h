// Compiles one kernel to machine code, with NVRTC.
#pragma once

#include <string>
#include <vector>

namespace jaxgpu {

// A kernel is named by a C++ expression such as "flip_tiles<3>". Its source is the file under ops/
// that has the same name, here flip_tiles.cu.
struct CompiledKernel {
  std::string symbol;
  // Machine code and not PTX, which a driver older than the compiler would refuse.
  std::string cubin;
};

class Compiler {
 public:
  // `library` is the path of libnvrtc.
  explicit Compiler(const std::string& library);

  // In the form of the driver's: 12080 for 12.8.
  int version() const;
  // Those that it can compile for, such as 90 for sm_90.
  std::vector<int> architectures() const;

  // Text that differs whenever the result of `compile` may: by kernel, source, options or compiler.
  std::string cache_key(const std::string& kernel, int architecture) const;
  // Several threads may call it at once.
  CompiledKernel compile(const std::string& kernel, int architecture) const;

 private:
  template <class... Args>
  int try_call(const char* function, Args... args) const;
  template <class... Args>
  void call(const char* function, Args... args) const;

  void* library_;
};

}  // namespace jaxgpu
