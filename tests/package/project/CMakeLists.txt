cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)

find_package(tkc 0.1 REQUIRED)

add_library(kernels STATIC)
add_executable(app main.cpp)
target_link_libraries(app kernels)
add_subdirectory(kernels)
