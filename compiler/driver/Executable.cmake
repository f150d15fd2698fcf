# The tkc program: one file that runs wherever it is copied.
find_package(CLI11 REQUIRED)
target_link_libraries(tkc_driver PRIVATE CLI11::CLI11 LLVMSupportLSP)
target_compile_definitions(tkc_driver PRIVATE TKC_VERSION="${PROJECT_VERSION}")

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/stdlib/*.tk
     ${PROJECT_SOURCE_DIR}/runtime/include/*.h ${PROJECT_SOURCE_DIR}/runtime/include/*.cuh)
# The list is a dependency too, so that removing a file also rebuilds.
file(CONFIGURE OUTPUT embedded.txt CONTENT "${embedded}")
add_custom_command(
  OUTPUT Embedded.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=Embedded.cpp
          -P ${CMAKE_CURRENT_LIST_DIR}/Embed.cmake
  DEPENDS ${embedded} ${CMAKE_CURRENT_BINARY_DIR}/embedded.txt ${CMAKE_CURRENT_LIST_DIR}/Embed.cmake
  COMMENT "Embedding stdlib and the runtime's headers"
  VERBATIM)
target_sources(tkc_driver PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/Embedded.cpp)

add_executable(tkc driver/Main.cpp)
target_link_libraries(tkc PRIVATE tkc_driver)
# LLVM Support names zlib, zstd and z3, but tkc uses nothing that needs them.
target_link_options(tkc PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed
                    LINKER:--gc-sections)
