// A file holds three lines of text, and then the cubin. The lines are the key, the kernel's symbol,
// and a checksum of the symbol and the cubin.
#include "runtime/disk_cache.h"

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "runtime/checksum.h"

namespace jaxgpu {
namespace {

std::string checksum_of(const CompiledKernel& kernel) {
  return std::to_string(checksum(kernel.symbol + kernel.cubin));
}

}  // namespace

std::string DiskCache::path_of(const std::string& key) const {
  return folder_ + "/" + std::to_string(checksum(key)) + ".kernel";
}

std::optional<CompiledKernel> DiskCache::read(const std::string& key) const {
  std::ifstream file(path_of(key), std::ios::binary);
  std::string stored_key, stored_checksum;
  CompiledKernel kernel;
  for (std::string* line : {&stored_key, &kernel.symbol, &stored_checksum}) getline(file, *line);
  kernel.cubin = (std::ostringstream() << file.rdbuf()).str();
  if (stored_key != key || stored_checksum != checksum_of(kernel)) return std::nullopt;
  return kernel;
}

void DiskCache::write(const std::string& key, const CompiledKernel& kernel) const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  // A process id would not be unique among the hosts and containers that share a home folder.
  const std::string path = path_of(key), draft = path + std::to_string(std::random_device()());
  std::ofstream file(draft, std::ios::binary);
  file << key << '\n' << kernel.symbol << '\n' << checksum_of(kernel) << '\n' << kernel.cubin;
  file.close();
  if (file) std::filesystem::rename(draft, path, ignored);
  std::filesystem::remove(draft, ignored);
}

}  // namespace jaxgpu
