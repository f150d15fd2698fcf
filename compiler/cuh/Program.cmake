# tkc-cuh, which reads imported CUDA headers. It is a program of its own so that tkc and the Python
# module stay small, and so that nothing in a header can bring them down.
option(TKC_BUILD_CUH "Build tkc-cuh, which `import \"file.cuh\"` needs" ON)
if(NOT TKC_BUILD_CUH)
  return()
endif()

find_path(TKC_CLANG_INCLUDE clang/Tooling/Tooling.h HINTS ${LLVM_INCLUDE_DIRS} NO_DEFAULT_PATH)
if(NOT TKC_CLANG_INCLUDE)
  message(FATAL_ERROR "Clang's headers are not in ${LLVM_INCLUDE_DIRS}. Install "
                      "libclang-${LLVM_VERSION_MAJOR}-dev, or set TKC_BUILD_CUH=OFF")
endif()

file(GLOB cuh_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_executable(tkc-cuh ${cuh_sources})
add_dependencies(tkc tkc-cuh)
target_include_directories(tkc-cuh PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(tkc-cuh SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
# Its time is spent in Clang, whose headers take long to optimise.
target_compile_options(tkc-cuh PRIVATE -Wall -Wextra -Wno-missing-field-initializers -fno-rtti -O0)

# Clang's own CMake package insists on every Clang tool being installed.
set(clang_libraries Tooling Frontend Driver Options Parse Serialization Sema APINotes Edit Analysis
                    AnalysisLifetimeSafety ASTMatchers AST Support Lex Basic)
list(TRANSFORM clang_libraries REPLACE ".+" "${LLVM_LIBRARY_DIR}/libclang\\0.a")
if(EXISTS ${LLVM_LIBRARY_DIR}/libclangTooling.a)
  target_link_libraries(tkc-cuh PRIVATE -Wl,--start-group ${clang_libraries} -Wl,--end-group
                        LLVMFrontendDriver LLVMFrontendHLSL LLVMFrontendOpenMP LLVMOption
                        LLVMProfileData LLVMWindowsDriver LLVMPlugins)
  target_link_options(tkc-cuh PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed
                      LINKER:--gc-sections LINKER:--strip-all)
else()
  find_library(TKC_CLANG_LIBRARY NAMES clang-cpp
               libclang-cpp.so.${LLVM_VERSION_MAJOR}.${LLVM_VERSION_MINOR}
               HINTS ${LLVM_LIBRARY_DIR} NO_DEFAULT_PATH REQUIRED)
  target_link_libraries(tkc-cuh PRIVATE ${TKC_CLANG_LIBRARY} LLVM)
  set_target_properties(tkc-cuh PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
