# What `cmake --install` installs. The build folder gets the same package, for use before that.
include(CMakePackageConfigHelpers)

# Both trees have bin/ and lib/, so the package finds the programs in the same way.
set(package_folder lib/cmake/tkc)
set(built_package ${PROJECT_BINARY_DIR}/${package_folder})
write_basic_package_version_file(${built_package}/tkcConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
foreach(name tkcConfig.cmake AddKernels.cmake)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/${name} ${built_package}/${name} COPYONLY)
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/runtime/include/tk ${PROJECT_BINARY_DIR}/include/tk SYMBOLIC)

install(TARGETS tkc DESTINATION bin)
install(DIRECTORY ${built_package}/ DESTINATION ${package_folder})
install(DIRECTORY runtime/include/tk DESTINATION include)
# tkc holds the standard library. This copy is for reading.
install(DIRECTORY stdlib DESTINATION share/tkc)
install(DIRECTORY docs DESTINATION share/tkc)
if(TARGET tkc-cuh)
  install(TARGETS tkc-cuh DESTINATION bin)
endif()
if(TARGET tksim)
  install(TARGETS tksim DESTINATION lib OPTIONAL)
  install(FILES compiler/sim/shim/tksim.h DESTINATION include)
  configure_file(compiler/sim/shim/tksim.h include/tksim.h COPYONLY)
endif()
