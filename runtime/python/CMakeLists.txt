# The Python package. In the build folder, python/ holds a copy that can be imported as it is.
macro(return_without need)
  if(SKBUILD)
    message(FATAL_ERROR "Building the wheel needs ${need}")
  endif()
  message(STATUS "The Python package is not built, since it needs ${need}")
  return()
endmacro()

find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  return_without("Python's headers, as in the package python3-dev")
endif()

# DLPack's table of C functions is newer than the header that Debian has. DLPack's makers ship theirs in
# the package apache-tvm-ffi, which ./dev puts in .venv/dlpack, and which pip fetches to build the wheel.
find_path(TKC_DLPACK_INCLUDE dlpack/dlpack.h HINTS ${PROJECT_SOURCE_DIR}/.venv/dlpack
          PATH_SUFFIXES tvm_ffi/include)
if(TKC_DLPACK_INCLUDE)
  file(STRINGS ${TKC_DLPACK_INCLUDE}/dlpack/dlpack.h has_exchange REGEX "struct DLPackExchangeAPI ")
endif()
if(NOT has_exchange)
  unset(TKC_DLPACK_INCLUDE CACHE)
  return_without("the header of DLPack 1.3 or later")
endif()

# XLA's headers come in the same way, from jaxlib. XLA also takes handlers built with older ones.
find_path(TKC_XLA_INCLUDE xla/ffi/api/ffi.h HINTS ${PROJECT_SOURCE_DIR}/.venv/xla
          PATH_SUFFIXES jaxlib/include)
if(NOT TKC_XLA_INCLUDE)
  return_without("the headers of XLA's FFI, from the Python package jaxlib")
endif()

set(package ${PROJECT_BINARY_DIR}/python/tkc)
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
add_library(tkc_python MODULE ${sources})
target_include_directories(tkc_python PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(tkc_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS} ${TKC_DLPACK_INCLUDE}
                           ${TKC_XLA_INCLUDE})
target_link_libraries(tkc_python PRIVATE tkc_calls)
set_target_properties(tkc_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                                            LIBRARY_OUTPUT_DIRECTORY ${package})
# It exports one symbol, so that its LLVM and its C++ library cannot meet those of Triton or PyTorch.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__native; local: *; };\n")
target_link_options(tkc_python PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed
                    LINKER:--gc-sections LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tkc tkc/*)
list(REMOVE_ITEM modules __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tkc/${module} ${package}/${module} SYMBOLIC)
endforeach()

# What the wheel holds, with paths from its root. Only `--component python` installs it.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
if(NOT SKBUILD_SCRIPTS_DIR)
  set(SKBUILD_SCRIPTS_DIR bin)
endif()
install(TARGETS tkc_python DESTINATION tkc ${in_wheel})
install(TARGETS tkc DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
if(TARGET tkc-cuh)
  install(TARGETS tkc-cuh DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
endif()
install(DIRECTORY tkc DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/include ${PROJECT_SOURCE_DIR}/stdlib
        DESTINATION tkc ${in_wheel})
