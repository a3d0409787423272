#include "runtime/compiler.h"

#include <dlfcn.h>

#include <memory>
#include <stdexcept>
#include <string_view>

#include "runtime/checksum.h"
#include "runtime/sources.h"

namespace jaxgpu {
namespace {

std::vector<std::string> options_for(int architecture) {
  return {
      "--gpu-architecture=sm_" + std::to_string(architecture),
      "--std=c++20",
      // Headers that the host shares with the kernels then need no __device__ annotations.
      "--device-as-default-execution-space",
      // For the 64-bit Divisor.
      "--device-int128",
  };
}

std::string path_of(const std::string& kernel) {
  const std::string file = "/" + kernel.substr(0, kernel.find('<')) + ".cu";
  for (const SourceFile& source : kernel_sources()) {
    if (std::string_view(source.path).ends_with(file)) return source.path;
  }
  throw std::invalid_argument("there is no kernel named " + kernel);
}

uint64_t checksum_of_sources() {
  std::string all;
  for (const SourceFile& source : kernel_sources()) all.append(source.path).append(source.text);
  return checksum(all);
}

}  // namespace

Compiler::Compiler(const std::string& library) : library_(dlopen(library.c_str(), RTLD_NOW)) {
  if (!library_) throw std::runtime_error(dlerror());
}

template <class... Args>
int Compiler::try_call(const char* function, Args... args) const {
  const auto address = reinterpret_cast<int (*)(Args...)>(dlsym(library_, function));
  if (!address) throw std::runtime_error(std::string("NVRTC has no ") + function);
  return address(args...);
}

template <class... Args>
void Compiler::call(const char* function, Args... args) const {
  if (const int error = try_call(function, args...)) {
    throw std::runtime_error(std::string(function) + " failed with " + std::to_string(error));
  }
}

int Compiler::version() const {
  int major, minor;
  call("nvrtcVersion", &major, &minor);
  return 1000 * major + 10 * minor;
}

std::vector<int> Compiler::architectures() const {
  int count;
  call("nvrtcGetNumSupportedArchs", &count);
  std::vector<int> architectures(count);
  call("nvrtcGetSupportedArchs", architectures.data());
  return architectures;
}

std::string Compiler::cache_key(const std::string& kernel, int architecture) const {
  static const uint64_t sources = checksum_of_sources();
  std::string key =
      kernel + " sources " + std::to_string(sources) + " nvrtc " + std::to_string(version());
  for (const std::string& option : options_for(architecture)) key += " " + option;
  return key;
}

CompiledKernel Compiler::compile(const std::string& kernel, int architecture) const {
  std::vector<const char*> paths, texts, options;
  for (const SourceFile& source : kernel_sources()) {
    paths.push_back(source.path), texts.push_back(source.text);
  }
  const std::vector<std::string> option_texts = options_for(architecture);
  for (const std::string& option : option_texts) options.push_back(option.c_str());
  const std::string main = "#include \"" + path_of(kernel) + "\"\nusing namespace jaxgpu;\n";

  void* program;
  call("nvrtcCreateProgram", &program, main.c_str(), "main.cu", static_cast<int>(paths.size()),
       texts.data(), paths.data());
  const auto destroy = [this](void* created) { try_call("nvrtcDestroyProgram", &created); };
  const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);
  const auto read = [&](const char* get_size, const char* get_bytes) {
    size_t size;
    call(get_size, program, &size);
    std::string bytes(size, 0);
    call(get_bytes, program, bytes.data());
    return bytes;
  };

  // Naming the kernel instantiates its template.
  call("nvrtcAddNameExpression", program, kernel.c_str());
  if (try_call("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data())) {
    throw std::runtime_error("NVRTC could not compile " + kernel + " for sm_" +
                             std::to_string(architecture) + ": " +
                             read("nvrtcGetProgramLogSize", "nvrtcGetProgramLog"));
  }
  const char* symbol;
  call("nvrtcGetLoweredName", program, kernel.c_str(), &symbol);
  return {symbol, read("nvrtcGetCUBINSize", "nvrtcGetCUBIN")};
}

}  // namespace jaxgpu
