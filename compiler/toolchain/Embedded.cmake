# Builds the standard library and the runtime's headers into tkc_toolchain.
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
target_sources(tkc_toolchain PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/Embedded.cpp)
