# libtksim implements the CUDA runtime's own declarations, so it needs the toolkit's headers.
file(GLOB shim_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(tksim SHARED ${shim_sources})
target_link_libraries(tksim PRIVATE tkc_sim tkc_cuda_headers)
if(NOT APPLE)
  # A process may hold the real runtime too, so calls within the library must stay within it.
  target_link_options(tksim PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
  # Like tkc, it runs on a machine that lacks the libraries it was built with.
  target_link_options(tksim PRIVATE -static-libstdc++ LINKER:--as-needed LINKER:--gc-sections)
endif()
