# Tells lit and pytest where the tools that this build found are; see environment.py.
find_program(TKC_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
find_program(TKC_FILECHECK FileCheck NO_DEFAULT_PATH
             PATHS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_INSTALL_PREFIX}/libexec/llvm)
get_filename_component(test_tools ${TKC_FILECHECK} DIRECTORY)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/test-environment.json CONTENT [[{
  "llvm_tools": "@LLVM_TOOLS_BINARY_DIR@",
  "llvm_test_tools": "@test_tools@",
  "cxx": "@CMAKE_CXX_COMPILER@",
  "nvcc": "@TKC_NVCC@"
}
]] @ONLY)

# One GoogleTest program for each folder of unit/, linked to the library of the same name. A
# folder's Options.cmake may add to its `target`.
find_package(GTest CONFIG)
if(GTest_FOUND)
  file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true
       RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
  add_custom_target(tkc_unit_tests)
  foreach(folder ${folders})
    file(GLOB sources CONFIGURE_DEPENDS unit/${folder}/*.cpp)
    if(NOT sources)
      continue()
    endif()
    set(target tkc_${folder}_tests)
    add_executable(${target} ${sources})
    target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:tkc_${folder}> tkc_support
                                            GTest::gmock GTest::gtest_main)
    target_compile_definitions(${target} PRIVATE TKC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    # GoogleTest's macros take far longer to optimise than to run.
    target_compile_options(${target} PRIVATE -O0)
    include(unit/${folder}/Options.cmake OPTIONAL)
    add_dependencies(tkc_unit_tests ${target})
    add_test(NAME unit.${folder} COMMAND ${target})
  endforeach()
else()
  message(STATUS "GoogleTest was not found, so the unit tests are not built")
endif()

find_program(TKC_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin
             DOC "A Python with NumPy, lit and pytest")
if(TKC_PYTHON)
  add_test(NAME lit COMMAND ${TKC_PYTHON} -c "from lit.main import main; main()" -sv
                            -Dbuild_dir=${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/lit)
  add_test(NAME pytest COMMAND ${TKC_PYTHON} -m pytest --build-dir=${PROJECT_BINARY_DIR}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  foreach(executor ref sim)
    add_test(NAME conformance.${executor}
             COMMAND ${TKC_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/conformance/run.py
                     --tkc ${PROJECT_BINARY_DIR}/bin/tkc --on ${executor})
  endforeach()
endif()
