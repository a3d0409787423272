cmake_minimum_required(VERSION 3.26)
project(jaxgpu LANGUAGES CXX)

option(JAXGPU_CUDA "Build the CUDA kernels if there is a CUDA compiler" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# Sets `result` to the folder of a Python package, or to nothing, without importing it.
function(find_python_package name result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

if(JAXGPU_CUDA)
  find_python_package(nvidia.cu13 cuda_wheel)
  if(NOT CMAKE_CUDA_COMPILER AND EXISTS "${cuda_wheel}/bin/nvcc")
    set(CMAKE_CUDA_COMPILER "${cuda_wheel}/bin/nvcc")
    # nvcc looks in lib64, which the wheels lack. With a user's CUDAFLAGS, CMake reads only those.
    set(ENV{CUDAFLAGS} "$ENV{CUDAFLAGS} -L${cuda_wheel}/lib")
  endif()
  include(CheckLanguage)
  check_language(CUDA)
endif()

find_package(Threads REQUIRED)
file(GLOB exchange_sources CONFIGURE_DEPENDS ffi/exchange/*.cc)
nanobind_add_module(_native STABLE_ABI NB_DOMAIN jaxgpu NB_SUPPRESS_WARNINGS NOMINSIZE
                    ffi/module.cc ${exchange_sources})
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(_native PRIVATE ffi)
target_compile_options(_native PRIVATE -Wall -Wextra)
install(TARGETS _native LIBRARY DESTINATION jaxgpu)

if(NOT JAXGPU_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "jaxgpu: no CUDA kernels in this build; every op will run as plain JAX")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code serves its whole major version, and PTX future cards. Making PTX takes most of the
  # time, and no kernel asks for more than Hopper has, so Blackwell's code is made from Hopper's.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real)
  set(from_hopper "--generate-code=arch=compute_90,code=[sm_90,sm_100,sm_120,compute_90]")
endif()
enable_language(CUDA)

file(GLOB kernel_sources CONFIGURE_DEPENDS ffi/kernels/*.cu)
add_library(kernels STATIC ${kernel_sources})
target_include_directories(kernels PUBLIC ffi)
target_include_directories(kernels SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(kernels PRIVATE --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra ${from_hopper})
# Machine code is repetitive at longer range than a wheel's own compression sees.
target_compile_options(kernels PRIVATE -Xfatbin=-compress-all --compress-mode=balance)
# Two architectures at once, or the last large file would leave a core idle for minutes.
target_compile_options(kernels PRIVATE --threads=2)
set_target_properties(kernels PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)

find_python_package(jaxlib jaxlib_folder)
file(GLOB handler_sources CONFIGURE_DEPENDS ffi/handlers/*.cc)
target_sources(_native PRIVATE ${handler_sources})
target_include_directories(_native SYSTEM PRIVATE "${jaxlib_folder}/include")
target_compile_definitions(_native PRIVATE JAXGPU_CUDA)
target_link_libraries(_native PRIVATE kernels)
# Our static CUDA runtime must not mix with the one that PyTorch or CuPy loads.
target_link_options(_native PRIVATE -Wl,--exclude-libs,ALL)
