# The driver and NVRTC are loaded when they are needed, but their declarations are NVIDIA's own.
# They come from a toolkit, or from NVIDIA's Python packages: in .venv, or those that pip fetched.
file(GLOB wheels ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/nvidia/cu1*)
find_path(TKC_CUDA_INCLUDE cuda_runtime_api.h HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda ${wheels} PATH_SUFFIXES include nvidia/cu13/include)
if(NOT EXISTS ${TKC_CUDA_INCLUDE}/cuda.h OR NOT EXISTS ${TKC_CUDA_INCLUDE}/nvrtc.h)
  unset(TKC_CUDA_INCLUDE CACHE)
  message(FATAL_ERROR "cuda.h and nvrtc.h were not found. Set CUDAToolkit_ROOT to a toolkit, 12.8 or "
                      "later, or run ./dev build, which installs one")
endif()
add_library(tkc_cuda_headers INTERFACE)
target_include_directories(tkc_cuda_headers SYSTEM INTERFACE ${TKC_CUDA_INCLUDE})
