# Stands in for the project when a test makes a wheel, so that a finished build is used, not repeated.
cmake_minimum_required(VERSION 3.22)
project(prebuilt LANGUAGES NONE)

set(staged ${PROJECT_BINARY_DIR}/staged)
add_custom_target(tkc)
add_custom_target(tkc_python ${CMAKE_COMMAND} --install ${FINISHED_BUILD} --component python
                             --prefix ${staged} --strip VERBATIM)
install(DIRECTORY ${staged}/tkc DESTINATION . COMPONENT python USE_SOURCE_PERMISSIONS)
install(DIRECTORY ${staged}/bin/ DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python
        USE_SOURCE_PERMISSIONS)
