option(TKC_UNITY "Compile each library's files in batches: quicker from scratch, slower after an edit" OFF)

# One library for each folder. It may include the headers of the folders that it is linked to, directly
# or through others; the target tkc_layering checks that.
function(tkc_library name)
  list(TRANSFORM ARGN REPLACE "^tkc_" "" OUTPUT_VARIABLE uses)
  set_property(GLOBAL APPEND_STRING PROPERTY TKC_LAYERS
               "list(APPEND folders ${name})\nset(${name}_uses ${uses})\n")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(Main\\.cpp|shim/.*)$")
  if(NOT sources)
    add_library(tkc_${name} INTERFACE)
    target_link_libraries(tkc_${name} INTERFACE ${ARGN})
    return()
  endif()
  add_library(tkc_${name} STATIC ${sources})
  target_link_libraries(tkc_${name} PUBLIC ${ARGN})
  target_precompile_headers(tkc_${name} REUSE_FROM tkc_precompiled)
  if(TKC_UNITY)
    # Files share the instantiation of templates. Their private names must differ within a folder.
    set_target_properties(tkc_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
    if(name MATCHES "^(check|explain)$")
      # These folders have types with the names of operations, which `using enum` would hide.
      foreach(source ${sources})
        file(STRINGS ${source} hides REGEX "^using enum .*OpKind")
        if(hides)
          set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
          list(REMOVE_ITEM sources ${source})
        endif()
      endforeach()
    endif()
    # Editors and clang-tidy find each file's own command in this target, which is never built.
    add_library(tkc_${name}_files OBJECT EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(tkc_${name}_files PRIVATE tkc_${name})
    target_precompile_headers(tkc_${name}_files REUSE_FROM tkc_precompiled)
  endif()
endfunction()

add_library(tkc_options INTERFACE)
target_include_directories(tkc_options INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(tkc_options SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_compile_options(tkc_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(tkc_options INTERFACE LLVMSupport fmt::fmt)
# libstdc++ 12, which Debian 12 has, calls a function that it deprecates in every stable sort. Clang
# warns of that, unless the library's own deprecation marks are off.
target_compile_options(tkc_options INTERFACE $<$<CXX_COMPILER_ID:Clang>:-U__DEPRECATED>)

# Parsing the libraries' headers would otherwise take most of each file's time.
file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
add_library(tkc_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(tkc_precompiled PRIVATE tkc_options)
target_precompile_headers(tkc_precompiled PRIVATE
  <algorithm> <array> <bit> <chrono> <cmath> <deque> <functional> <map> <memory> <mutex> <numeric>
  <optional> <set> <string> <variant> <vector> <fmt/format.h> <fmt/ranges.h>
  <llvm/ADT/DenseMap.h> <llvm/ADT/DenseSet.h> <llvm/ADT/MapVector.h> <llvm/ADT/STLExtras.h>
  <llvm/ADT/SetVector.h> <llvm/ADT/SmallPtrSet.h> <llvm/ADT/StringExtras.h> <llvm/ADT/StringMap.h>
  <llvm/ADT/StringSet.h> <llvm/Support/Error.h> <llvm/Support/FileSystem.h> <llvm/Support/JSON.h>
  <llvm/Support/MathExtras.h> <llvm/Support/Path.h>)
# Without a time stamp, ccache can share the result.
target_compile_options(tkc_precompiled PRIVATE
                       "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

add_library(tkc_runtime_headers INTERFACE)
target_include_directories(tkc_runtime_headers INTERFACE ${PROJECT_SOURCE_DIR}/runtime/include)

tkc_library(support tkc_options)
tkc_library(syntax tkc_support)
tkc_library(layout tkc_support)
tkc_library(ir tkc_layout)
tkc_library(check tkc_syntax tkc_ir)
tkc_library(interp tkc_ir tkc_runtime_headers)
tkc_library(targets tkc_layout)
tkc_library(analysis tkc_ir tkc_targets)
tkc_library(unparse tkc_check tkc_analysis)
tkc_library(transform tkc_analysis)
tkc_library(grad tkc_transform)
tkc_library(lower tkc_transform)
tkc_library(schedule tkc_lower)
tkc_library(passes tkc_schedule)
tkc_library(codegen tkc_ir tkc_targets)
tkc_library(explain tkc_passes tkc_codegen tkc_interp tkc_syntax)
tkc_library(sim tkc_support)
include(toolchain/CudaHeaders.cmake)
tkc_library(toolchain tkc_ir tkc_targets tkc_cuda_headers ${CMAKE_DL_LIBS})
tkc_library(launch tkc_codegen tkc_interp tkc_sim tkc_toolchain)
tkc_library(program tkc_check tkc_grad tkc_passes tkc_launch)
tkc_library(tune tkc_program)
tkc_library(calls tkc_tune)
tkc_library(lsp tkc_program LLVMSupportLSP)
tkc_library(driver tkc_calls tkc_explain tkc_lsp tkc_unparse)
target_compile_definitions(tkc_toolchain PUBLIC TKC_VERSION="${PROJECT_VERSION}")

# Static libraries are linked together, so the linker would let any of them use any other.
get_property(layers GLOBAL PROPERTY TKC_LAYERS)
file(CONFIGURE OUTPUT Layers.cmake CONTENT "${layers}" @ONLY)
file(GLOB_RECURSE layered CONFIGURE_DEPENDS *.cpp *.h)
add_custom_command(
  OUTPUT layering.checked
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR}
          -DTABLE=${CMAKE_CURRENT_BINARY_DIR}/Layers.cmake -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckLayering.cmake
  COMMAND ${CMAKE_COMMAND} -E touch layering.checked
  DEPENDS ${layered} CheckLayering.cmake ${CMAKE_CURRENT_BINARY_DIR}/Layers.cmake
  COMMENT "Checking which folders use which"
  VERBATIM)
add_custom_target(tkc_layering DEPENDS layering.checked)
add_dependencies(tkc_calls tkc_layering)

include(toolchain/Embedded.cmake)
include(sim/shim/Library.cmake)
include(driver/Executable.cmake)
include(cuh/Program.cmake)
