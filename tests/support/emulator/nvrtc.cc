// Stands in for libnvrtc. It has the host's compiler make a shared library of a kernel, and gives
// the library's path as the cubin. __init__.py writes the script that compiles.
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "setting.h"

namespace {

constexpr int kCompilationError = 6;

struct Program {
  std::filesystem::path folder;
  std::string source, log;

  std::string library() const { return folder / "kernel.so"; }
};

int copy(const std::string& text, char* to) { return strcpy(to, text.c_str()), 0; }
int measure(const std::string& text, size_t* size) { return *size = text.size() + 1, 0; }

int version() { return setting("EMULATED_NVRTC_VERSION", 13000); }

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = version() / 1000, *minor = version() % 1000 / 10;
  return 0;
}

int nvrtcGetNumSupportedArchs(int* count) { return *count = 3, 0; }

int nvrtcGetSupportedArchs(int* architectures) {
  const int of_12[] = {60, 70, 90}, of_13[] = {75, 90, 120};
  memcpy(architectures, version() < 13000 ? of_12 : of_13, sizeof(of_12));
  return 0;
}

int nvrtcCreateProgram(Program** program, const char* source, const char*, int count,
                       const char** texts, const char** paths) {
  std::string folder = OUT_FOLDER "/kernel-XXXXXX";
  if (!mkdtemp(folder.data())) return kCompilationError;
  *program = new Program{folder, source, ""};
  for (int i = 0; i < count; ++i) {
    const auto path = (*program)->folder / "sources" / paths[i];
    create_directories(path.parent_path());
    std::ofstream(path) << texts[i];
  }
  return 0;
}

int nvrtcAddNameExpression(Program* program, const char* kernel) {
  program->source += std::string("extern \"C\" void entry(void** arguments) { call_kernel(") +
                     kernel + ", arguments); }\n";
  return 0;
}

int nvrtcCompileProgram(Program* program, int, const char**) {
  std::ofstream(program->folder / "sources" / "main.cc") << program->source;
  const std::string command = "cd '" + program->folder.string() + "' && sh ../compile 2>log";
  if (system(command.c_str()) == 0) return 0;
  program->log = (std::ostringstream() << std::ifstream(program->folder / "log").rdbuf()).str();
  return kCompilationError;
}

int nvrtcGetLoweredName(Program*, const char*, const char** symbol) { return *symbol = "entry", 0; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return measure(program->library(), size); }
int nvrtcGetCUBIN(Program* program, char* cubin) { return copy(program->library(), cubin); }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return measure(program->log, size); }
int nvrtcGetProgramLog(Program* program, char* log) { return copy(program->log, log); }

int nvrtcDestroyProgram(Program** program) {
  remove_all((*program)->folder / "sources");
  delete *program;
  return 0;
}

}  // extern "C"
