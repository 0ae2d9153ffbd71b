cmake_minimum_required(VERSION 3.20)
project(stretto LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(DESTINATION stretto/backends/cpu)
file(GLOB KERNEL_SOURCES CONFIGURE_DEPENDS csrc/bindings.cpp csrc/*/*.cpp)

set(GENERATED ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${GENERATED})
add_custom_command(
  OUTPUT ${GENERATED}/grids.h
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/cmake/write_grids.py ${GENERATED}/grids.h
  DEPENDS cmake/write_grids.py
  VERBATIM)
add_custom_target(grids DEPENDS ${GENERATED}/grids.h)

nanobind_add_module(_features csrc/features.cpp)
install(TARGETS _features LIBRARY DESTINATION ${DESTINATION})

# Each instruction set gets a module of its own. In a shared one, the linker could pick the
# AVX-512 copy of an inline function for every CPU.
function(add_kernels isa)
  set(module _kernels_${isa})
  nanobind_add_module(${module} NOMINSIZE NB_SUPPRESS_WARNINGS ${KERNEL_SOURCES})
  add_dependencies(${module} grids)
  target_include_directories(${module} PRIVATE csrc ${GENERATED})
  target_compile_definitions(
    ${module} PRIVATE STRETTO_ISA_${isa} STRETTO_NS=stretto_${isa} STRETTO_MODULE=${module})
  # Identical bits need every fused multiply-add to be one that the source asks for.
  target_compile_options(
    ${module} PRIVATE ${ARGN} -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra)
  # GCC 12 warns about its own AVX-512 intrinsics.
  target_compile_options(
    ${module} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
  target_link_libraries(${module} PRIVATE Threads::Threads)
  install(TARGETS ${module} LIBRARY DESTINATION ${DESTINATION})
endfunction()

add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mf16c)
  set(AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  add_kernels(avx512bw ${AVX512})
  add_kernels(avx512 ${AVX512} -mavx512vnni)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    add_kernels(amx ${AVX512} -mavx512vnni)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(neon -march=armv8.2-a+dotprod)
endif()
