# The package that `find_package(tkc)` loads. docs/cmake.md describes it.
if(CMAKE_VERSION VERSION_LESS 3.22)
  set(tkc_FOUND FALSE)
  set(tkc_NOT_FOUND_MESSAGE "tkc needs CMake 3.22 or later")
  return()
endif()
cmake_policy(VERSION 3.22)

function(_tkc_import_own_files prefix)
  add_executable(tkc::tkc IMPORTED)
  set_target_properties(tkc::tkc PROPERTIES IMPORTED_LOCATION "${prefix}/bin/tkc")
  add_library(tkc::runtime INTERFACE IMPORTED)
  target_include_directories(tkc::runtime INTERFACE "${prefix}/include")
  if(CMAKE_CXX_COMPILER_LOADED)
    target_compile_features(tkc::runtime INTERFACE cxx_std_17)
  endif()
  if(EXISTS "${prefix}/lib/libtksim.so")
    add_library(tkc::sim SHARED IMPORTED)
    set_target_properties(tkc::sim PROPERTIES IMPORTED_LOCATION "${prefix}/lib/libtksim.so"
                                              IMPORTED_SONAME libtksim.so)
    target_include_directories(tkc::sim INTERFACE "${prefix}/include")
  endif()
endfunction()

# FindCUDAToolkit does not know NVIDIA's Python packages, which have no libcudart.so.
function(_tkc_import_toolkit prefix)
  get_filename_component(beside_compiler "${CMAKE_CUDA_COMPILER}" DIRECTORY)
  file(GLOB wheels "$ENV{VIRTUAL_ENV}/lib/python3*/site-packages/nvidia/cu1*"
       "${prefix}/lib/python3*/site-packages/nvidia/cu1*"
       "${prefix}/../.venv/lib/python3*/site-packages/nvidia/cu1*")
  find_program(TKC_NVCC nvcc DOC "The nvcc that compiles tkc's kernels"
               HINTS ENV TKC_CUDA_HOME ${beside_compiler} ${CUDAToolkit_BIN_DIR} ${CUDAToolkit_ROOT}
                     ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
               PATHS /usr/local/cuda ${wheels} PATH_SUFFIXES bin)
  if(NOT TKC_NVCC)
    return()
  endif()
  file(REAL_PATH "${TKC_NVCC}" root)
  get_filename_component(root "${root}/../.." ABSOLUTE)
  set_target_properties(tkc::tkc PROPERTIES TKC_CUDA_HOME "${root}")
  file(GLOB folders "${root}/targets/*")
  list(PREPEND folders "${root}")
  find_path(headers cuda_runtime_api.h HINTS ${folders} PATH_SUFFIXES include NO_CACHE)
  find_library(shared NAMES cudart libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
               HINTS ${folders} PATH_SUFFIXES lib64 lib NO_CACHE)
  find_library(static cudart_static HINTS ${folders} PATH_SUFFIXES lib64 lib NO_CACHE)
  if(shared)
    add_library(tkc::cudart SHARED IMPORTED)
    set_target_properties(tkc::cudart PROPERTIES IMPORTED_LOCATION "${shared}")
  endif()
  if(static)
    add_library(tkc::cudart_static STATIC IMPORTED)
    set_target_properties(tkc::cudart_static PROPERTIES IMPORTED_LOCATION "${static}"
                                                        INTERFACE_LINK_LIBRARIES "dl;pthread;rt")
  endif()
  foreach(runtime tkc::cudart tkc::cudart_static tkc::sim)
    if(headers AND TARGET ${runtime})
      target_include_directories(${runtime} INTERFACE "${headers}")
    endif()
  endforeach()
endfunction()

function(_tkc_import prefix)
  # A search is skipped if its variable is set, and a function sees those of its caller.
  foreach(name headers shared static)
    set(${name} ${name}-NOTFOUND)
  endforeach()
  get_filename_component(prefix "${prefix}" ABSOLUTE)
  _tkc_import_own_files("${prefix}")
  _tkc_import_toolkit("${prefix}")
endfunction()

if(NOT TARGET tkc::tkc)
  _tkc_import("${CMAKE_CURRENT_LIST_DIR}/../../..")
endif()
include("${CMAKE_CURRENT_LIST_DIR}/AddKernels.cmake")
