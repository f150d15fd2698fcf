# libtksim implements the CUDA runtime's own declarations, so it needs the toolkit's headers.
find_path(TKC_CUDA_INCLUDE cuda_runtime_api.h HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME
          PATHS /usr/local/cuda PATH_SUFFIXES include)
if(NOT TKC_CUDA_INCLUDE)
  message(STATUS "The CUDA headers were not found, so libtksim is not built")
  return()
endif()

file(GLOB shim_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(tksim SHARED ${shim_sources})
target_include_directories(tksim SYSTEM PRIVATE ${TKC_CUDA_INCLUDE})
target_link_libraries(tksim PRIVATE tkc_sim)
if(NOT APPLE)
  # A process may hold the real runtime too, so calls within the library must stay within it.
  target_link_options(tksim PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
  # Like tkc, it runs on a machine that lacks the libraries it was built with.
  target_link_options(tksim PRIVATE -static-libstdc++ LINKER:--as-needed LINKER:--gc-sections)
endif()
